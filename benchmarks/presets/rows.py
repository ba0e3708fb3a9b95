"""The rows of the score tables, and the return that each aims at."""

from typing import Any, Dict, NamedTuple, Optional

import benchmarks

RESULTS = benchmarks.RESULTS / "scores"


class Row(NamedTuple):
    group: str
    preset: Optional[str]
    target: Optional[float]
    seeds: int
    overrides: Dict[str, Any] = {}
    first_seed: int = 1  # Moved on when a preset is changed in the light of its reported seeds.


def _preset(name: str, target: float, first_seed: int = 1) -> Dict[str, Row]:
    return {name: Row("presets", name, target, 5, first_seed=first_seed)}


def _memory(name: str, target: Optional[float], preset: str = "", **network: str) -> Dict[str, Row]:
    overrides = {f"network.{key}": value for key, value in network.items()}
    if network.get("core") == "none":  # The control, which must remember nothing.
        overrides["network.history"] = "0"
    return {name: Row("memory", preset or name, target, 3, overrides)}


ROWS: Dict[str, Row] = {
    **_preset("dqn_cartpole", 495, first_seed=6),
    **_preset("dqn_acrobot", -80),
    **_preset("dqn_mountaincar", -110, first_seed=21),
    **_preset("dqn_lunarlander", 230, first_seed=11),
    **_preset("rainbow_cartpole", 495, first_seed=6),
    **_preset("ddpg_pendulum", -165, first_seed=6),
    **_preset("ddpg_pendulum_nstep", -165),
    **_preset("td3_pendulum", -165),
    **_preset("sac_pendulum", -165),
    **_preset("ddpg_mountaincar", 90, first_seed=6),
    **_preset("td3_lunarlander", 230, first_seed=16),
    **_preset("reinforce_cartpole", 475),
    **_memory("dqn_repeat_lstm", 90),
    **_memory("dqn_repeat_gru", 90, "dqn_repeat_lstm", core="gru"),
    **_memory("dqn_repeat_gtrxl", 90, "dqn_repeat_lstm", core="gtrxl"),
    **_memory("dqn_repeat_none", None, "dqn_repeat_lstm", core="none"),
    **_memory("dqn_cartpole_lstm", 400),
    **_memory("dqn_cartpole_gtrxl", 300),
    **_memory("dqn_cartpole_none", None, "dqn_cartpole_lstm", core="none"),
    **_memory("td3_pendulum_gru", -250),
    **_memory("td3_pendulum_none", None, "td3_pendulum_gru", core="none"),
    **_memory("dqn_popgym_gru", 0.9),
    **_memory("dqn_popgym_none", None, "dqn_popgym_gru", core="none"),
    **_memory("dqn_popgym_gtrxl", None),
    "dqn_chain": Row("exploration", "dqn_chain", None, 10),
    "dqn_chain_epsilon": Row("exploration", "dqn_chain", None, 10, {"exploration.kind": "epsilon_greedy"}),
}

"""Every setting, with its type, base default and meaning. docs/reference/config.md is generated from this.

A base value never changes, and a new key's is the value with which it does nothing, or else migrations.py
gives it one. So settings that were stored before a key existed keep their meaning. Better defaults are in
algorithms/.
"""

from typing import Any, Dict, List, NamedTuple, Optional, Union

from pydantic import BeforeValidator, Field, PlainSerializer, PrivateAttr, WrapValidator
from typing_extensions import Annotated

from rl_estimator.algorithms import ALGORITHMS
from rl_estimator.algorithms.record import Settings, starts_from_a_rule
from rl_estimator.config.types import (
    AS_LIST,
    Arguments,
    Bounds,
    Count,
    Flag,
    Float,
    Fraction,
    NonNegative,
    Positive,
    Reductions,
    Section,
    Size,
    StepsOrAuto,
    setting,
)
from rl_estimator.specs import EnvSpec, Input

_NOISE_IN_SPREADS = 0.3

Widths = Annotated[List[Size], AS_LIST]
Texts = Annotated[List[str], AS_LIST]


def _as_name(value: Any) -> Any:
    """YAML reads a column called 0 as a number."""
    return str(value) if type(value) is int else value


Name = Annotated[str, BeforeValidator(_as_name)]
Names = Annotated[List[Name], AS_LIST]


def _auto_or_names(value: Any, as_names: Any) -> Any:
    return "auto" if isinstance(value, str) and value.strip().lower() == "auto" else as_names(value)


# A serialiser of its own, since pydantic's would warn that `auto` is no list.
Parts = Annotated[Names, WrapValidator(_auto_or_names), PlainSerializer(lambda value: value)]


class DataConfig(Section):
    files: Annotated[List[str], AS_LIST] = setting([], "Logs to learn from, and no environment: `--data`.")
    updates: Size = setting(20_000, "The length of a run on logs.")
    holdout: Annotated[Fraction, Field(le=0.9)] = setting(
        0.0,
        "The share of the episodes that is kept from training, for the closing estimate. Unset: up to 0.2, "
        "unless there are under 100 episodes, folds or an environment.",
        fixed=True,
    )
    observation: Names = setting([], "A table's columns of what was known before the action.", fixed=True)
    action: Names = setting([], "Its columns of actions.", fixed=True)
    allowed: Names = setting(
        [], "One column for each action, which says whether the row allowed it.", fixed=True
    )
    reward: Name = setting("reward", "Its column of rewards.", fixed=True)
    episode: Optional[Name] = setting(
        None, "The column that names episodes. Unset: `episode`, or else each row is one.", fixed=True
    )
    time: Optional[Name] = setting(None, "The column that orders an episode's rows.", fixed=True)
    terminated: Optional[Name] = setting(None, "The column that marks an episode's true end.", fixed=True)
    truncated: Optional[Name] = setting(None, "The column that marks where an episode was cut.", fixed=True)
    last_row: str = setting(
        "auto",
        "How an episode ends where no column marks that. `auto` is `cut`, or asks where that is in doubt.",
        choices="auto terminated cut",
        fixed=True,
    )
    probability: Optional[Name] = setting(
        None, "The column of the probabilities that the logged actions had."
    )
    action_kind: str = setting(
        "auto",
        "`auto` is discrete for text, and for up to 100 different numbers that are whole or recur.",
        choices="auto discrete continuous",
        fixed=True,
    )
    categories: Names = setting(
        [], "Columns that hold categories, though they look like numbers.", fixed=True
    )
    sheet: Optional[Name] = setting(None, "A workbook's sheet. Unset: the one that has the columns.")
    decimal: str = setting("auto", "A CSV file's decimal mark.", choices="auto point comma")
    time_format: Optional[str] = setting(
        None, "How times are written, such as `%d/%m/%Y`, if that is unclear."
    )
    guess: bool = setting(
        False, "Where a log is unclear, take the likelier reading with a warning, and do not ask."
    )


class Origin(NamedTuple):
    """Where a Config's choices came from, which decides what they mean to a run that has begun."""

    preset: Optional[str] = None
    preset_settings: Settings = {}
    overridden: List[str] = []  # The preset's keys that the user set as well.
    asks_for_first_defaults: bool = False  # Those of release 0.1.0, which only stored runs still have.
    names_export_folder: bool = False  # Directly, and not in a file, which may be another run's.


class EnvConfig(Section):
    id: Optional[str] = setting(None, "A registered id, or `module:callable`.", fixed=True)
    kwargs: Arguments = setting({}, "Arguments for the environment.", fixed=True)
    wrappers: Annotated[List[Union[str, Dict[str, Arguments]]], AS_LIST] = setting(
        [], "Innermost first: `module:callable`, or `{module:callable: {argument: value}}`.", fixed=True
    )
    num_envs: Size = setting(1, "Environments stepped together.", fixed=True)
    workers: Flag = setting(False, "Run each environment in a process of its own.")
    max_episode_steps: Optional[Size] = setting(
        None, "A time limit, in place of the registered one.", fixed=True
    )
    frame_stack: Size = setting(1, "How many recent observations the network sees.", fixed=True)
    omit: Texts = setting([], "Parts of the observation to leave out, such as `[mission]`.", fixed=True)
    unscaled: Texts = setting(
        [], "Parts of the observation that reach the torso as they are, such as ids to embed.", fixed=True
    )
    reset_options: Arguments = setting({}, "Given to each `reset` as `options`.", fixed=True)
    info_metrics: Reductions = setting(
        {}, "Keys of `info` to report, each with its `last`, `sum`, `mean`, `min` or `max` over the episode."
    )
    single_instance: Optional[Flag] = setting(
        None, "Whether only one instance may be in use at a time. Unset: found out by trying a second."
    )
    restarts: Count = setting(0, "How many failures of a simulator the run survives.")
    timeout_seconds: Optional[Positive] = setting(None, "A `step` or `reset` that takes longer has failed.")


class AgentConfig(Section):
    algo: Optional[str] = setting(
        None,
        "Ours, or your head as `module:Class`. Unset: `dqn` for discrete actions and `sac` for all "
        "others. On logs: `fqi` or `cql` for discrete ones, as the log shows, and `iql` for all others.",
        choices=" ".join(ALGORITHMS),
        or_path=True,
        fixed=True,
    )
    head_kwargs: Arguments = setting({}, "Arguments for your own head.")
    discount: Fraction = setting(0.99, "Discount for each step.")
    long_discount: Optional[Fraction] = setting(
        None, "A second discount, which the run tries for a while, and keeps if its episodes earn more."
    )
    n_step: Size = setting(3, "Rewards summed before a target bootstraps.")
    one_step_from: Optional[Fraction] = setting(
        None, "The share of `agent.schedule_steps` after which targets take one reward. `null` is never."
    )
    learning_rate: Positive = setting(1e-3, "The optimiser's step size.")
    actor_learning_rate: Optional[Positive] = setting(None, "The actor's own step size (DDPG, TD3, SAC).")
    learning_rate_schedule: str = setting(
        "linear", "How both step sizes decay.", choices="constant linear cosine"
    )
    final_learning_rate_fraction: Fraction = setting(0.1, "Where the decay ends, as a share of the start.")
    schedule_steps: Optional[Size] = setting(
        None, "Length of the step-size and importance schedules. Unset: the run's first `train.env_steps`."
    )
    optimizer: str = setting(
        "adam", "How weights follow gradients.", choices="adam adamw rmsprop sgd", fixed=True
    )
    weight_decay: NonNegative = setting(0.01, "AdamW: how fast kernels shrink, relative to the step size.")
    adam_epsilon: Positive = setting(1e-7, "Added to the denominator of Adam, AdamW and RMSProp.")
    max_gradient_norm: Optional[Positive] = setting(10.0, "Clips each objective's gradient. `null` is off.")
    loss: str = setting("squared", "Loss on the TD error.", choices="squared huber")
    normalize_rewards: Flag = setting(
        False, "Learn values on a scale that follows the rewards seen, whatever their units.", fixed=True
    )
    reward_scale: Positive = setting(1.0, "Multiplies rewards, in training only.", fixed=True)
    reward_clip: Optional[Positive] = setting(
        None, "Clips rewards to ± this before scaling, in training only."
    )
    value_rescaling: Flag = setting(False, "Learn values squashed by R2D2's square-root rule.", fixed=True)
    target_rate: Fraction = setting(1.0, "Share of the online weights that a target update mixes in.")
    target_every_updates: Size = setting(100, "Updates between target updates.")
    double_q: Flag = setting(True, "DQN: the online network picks the next action.")
    dueling: Flag = setting(False, "DQN: separate value and advantage outputs.", fixed=True)
    factored: Flag = setting(
        False,
        "A discrete action's value or logit is a sum over its dimensions. Always, above 4,096 actions.",
        fixed=True,
    )
    distribution: str = setting(
        "none", "DQN: how a value is represented.", choices="none c51 quantile", fixed=True
    )
    atoms: Size = setting(51, "DQN: atoms or quantiles in a distribution.", fixed=True)
    value_min: Float = setting(-10.0, "C51: the lowest atom, in scaled reward.", fixed=True)
    value_max: Float = setting(10.0, "C51: the highest atom, in scaled reward.", fixed=True)
    munchausen: Flag = setting(False, "DQN: Munchausen targets, which replace double Q.")
    munchausen_scale: Fraction = setting(0.9, "Weight of the log-policy bonus.")
    munchausen_temperature: Positive = setting(0.03, "Temperature of the implied policy.")
    twin_critics: Flag = setting(False, "DDPG, TD3, SAC: targets take the lower of two critics.", fixed=True)
    actor_every_updates: Size = setting(1, "DDPG, TD3, SAC: updates between actor steps.")
    target_noise: NonNegative = setting(0.0, "DDPG, TD3: noise on the target's action, on the ±1 scale.")
    target_noise_clip: NonNegative = setting(0.5, "Bound on that noise.")
    saturation_penalty: NonNegative = setting(
        0.0, "DDPG, TD3: weight of the penalty that keeps the actor off the flat ends of its `tanh`."
    )
    initial_temperature: Positive = setting(1.0, "SAC: the entropy weight at the start.")
    target_entropy: Optional[Float] = setting(
        None,
        "SAC: the entropy aimed at. `null` is -1 a dimension, or for discrete actions a quarter of the most.",
    )
    conservatism: NonNegative = setting(0.25, "CQL: weight of the penalty on actions that the log lacks.")
    departure: Fraction = setting(
        0.8, "TD3+BC: how far the critic may pull actions from the log's, as a share of their spread."
    )
    advantage_weight: NonNegative = setting(
        3.0, "IQL: how strongly better actions are favoured, for each deviation of the advantages."
    )
    linear_penalty: NonNegative = setting(0.0, "FQI: weight of the squared slopes of each action's value.")
    network_penalty: NonNegative = setting(0.0, "FQI: weight of the value network's squared weights.")
    logger_penalty: NonNegative = setting(0.0, "FQI: the same for its model of the logging policy.")
    support: Fraction = setting(
        0.0, "FQI: it takes only actions that the logger gives this share of its likeliest's probability."
    )
    planning_discount: Optional[Fraction] = setting(
        None,
        "FQI: the discount that it learns under, where the log does not reach as far as `agent.discount`.",
    )
    value_summary: Annotated[List[Float], AS_LIST] = setting(
        [], "FQI, from the log alone: the lowest, mean and highest value, and their deviation.", fixed=True
    )
    baseline: str = setting(
        "value", "REINFORCE: what is taken from returns.", choices="none standardize value", fixed=True
    )
    entropy_bonus: NonNegative = setting(0.0, "REINFORCE, PPO: weight of the policy's entropy.")
    novelty_bonus: Flag = setting(
        False, "PPO: seek seldom seen observations in a rollout whose steps all earn the same, poor reward."
    )
    clip_range: Positive = setting(
        0.2, "PPO: how far from 1 the ratio of new to old probability is rewarded."
    )
    gae_lambda: Fraction = setting(
        0.95, "PPO: advantages run from one-step errors at 0 to whole returns at 1."
    )


class NetworkConfig(Section):
    hidden: Widths = setting([64, 64], "Dense layers of the head; each actor and critic has its own.")
    items: Parts = setting(
        "auto", "Parts of the observation with a row for each item, which share one network. `[]` is none."
    )
    layer_norm: Flag = setting(False, "LayerNorm in each dense layer.")
    residual: Flag = setting(False, "Make each hidden layer after the first a pre-norm residual block.")
    torso: Optional[str] = setting(None, "`module:callable` that returns a `tf.keras.Model`.")
    torso_kwargs: Arguments = setting({}, "Arguments for that callable.")
    cnn: str = setting(
        "auto", "Torso for images. `auto` is `nature` from 36 pixels a side.", choices="auto nature small"
    )
    image_channels: str = setting(
        "auto",
        "Where images keep channels. `auto`: the end beside two equal sides, or else the shorter.",
        choices="auto first last",
    )
    normalize_observations: Flag = setting(True, "Standardise Box inputs, but not images, as training goes.")
    observation_clip: Positive = setting(10.0, "Bound on a standardised input.")
    history: StepsOrAuto = setting(
        "auto",
        "Earlier steps that the policy sees, with their actions. `auto` asks warm-up, or is 1 with a core.",
    )
    core: str = setting("none", "The policy's memory.", choices="none lstm gru gtrxl")
    before_core: Widths = setting([64], "Dense layers before a core.")
    core_size: Size = setting(64, "Width of the core.")
    attention_layers: Size = setting(1, "GTrXL: blocks.")
    attention_heads: Size = setting(4, "GTrXL: heads in a block.")
    memory_length: Size = setting(8, "GTrXL: earlier steps that each block sees.")
    gate_bias: Float = setting(2.0, "GTrXL: how firmly the gates start closed.")


class ExplorationConfig(Section):
    kind: str = setting(
        "epsilon_greedy",
        "`policy` samples from the own distribution of SAC, PPO or REINFORCE.",
        choices="epsilon_greedy gaussian ornstein_uhlenbeck parameter_noise noisy_net policy",
        fixed=True,
    )
    initial_epsilon: Fraction = setting(1.0, "Probability of a random action at the start.")
    final_epsilon: Fraction = setting(0.05, "That probability after the decay.")
    decay_steps: Optional[Size] = setting(
        None, "Length of the decay. Unset: a tenth of the run's first `train.env_steps`."
    )
    noise_scale: NonNegative = setting(0.2, "Deviation of action noise, on the ±1 scale.")
    final_noise_scale: Optional[NonNegative] = setting(
        None, "That deviation after the decay. Unset: no decay."
    )
    narrowing: Optional[Positive] = setting(
        None,
        "DDPG, TD3, SAC: the factor by which action noise, or the ceiling on the temperature, has shrunk "
        "late in `agent.schedule_steps`. `null` is off.",
    )
    hold_steps: Size = setting(1, "The longest that one random action, or one draw of noise, is held.")
    warmup_hold_steps: Size = setting(1, "The longest that one of warm-up's random actions is held.")
    mean_reversion: Fraction = setting(0.15, "Ornstein-Uhlenbeck: pull towards zero in each step.")
    parameter_distance: Positive = setting(0.2, "Parameter noise: the goal distance between actions.")
    initial_parameter_scale: Positive = setting(0.1, "Parameter noise: its deviation at the start.")
    noisy_scale: Positive = setting(0.5, "Noisy layers: initial deviation, times the root of the fan-in.")


class ReplayConfig(Section):
    capacity: Size = setting(100_000, "Steps kept. An episode's last observation takes one.", fixed=True)
    sampling: str = setting(
        "replay",
        "Set by the algorithm: draws from replay, each new episode once, or the newest steps in minibatches.",
        choices="replay episodes rollouts",
        fixed=True,
    )
    recency: NonNegative = setting(
        0.0,
        "A step counts in running statistics as its place in the run to this power. It is drawn so too, "
        "as far as old rewards dwarf the new.",
    )
    prioritized: Flag = setting(False, "Sample in proportion to TD error.", fixed=True)
    priority_exponent: NonNegative = setting(0.6, "Power that errors are raised to.")
    importance_exponent: Fraction = setting(
        0.4, "Strength of importance weights at the start; it grows to 1."
    )
    sequence_length: Size = setting(20, "With a core: steps that a sequence learns from.", fixed=True)
    burn_in: Count = setting(4, "With a core: earlier steps that only warm the state.", fixed=True)
    prefill: Texts = setting([], "Episode files put into replay before training.")
    hindsight: str = setting(
        "auto",
        "Also learn from steps as if their goal had been one that was reached. `auto` does where it can.",
        choices="auto true false",
    )
    hindsight_goals: str = setting(
        "future", "Which of its episode's goals a step may get.", choices="future final episode"
    )


class TrainConfig(Section):
    env_steps: Size = setting(100_000, "The run's total.")
    warmup_steps: Count = setting(1000, "Random steps before the first round.")
    collect_steps: Size = setting(128, "Steps collected in a round, all environments together.")
    updates: Size = setting(64, "Gradient updates in a round.")
    batch_size: Size = setting(64, "Transitions, or with a core sequences, in an update.")
    overlap: Flag = setting(
        False, "Collect the next round on a second core while this one is learned. Results depend on it."
    )
    threads: Size = setting(1, "Threads inside an operation. Results depend on it.")
    native: str = setting(
        "auto",
        "Act and learn in compiled C. `auto` does where there is a compiler and that pays.",
        choices="auto true false",
    )
    xla: str = setting(
        "auto",
        "Have XLA compile a round that is not in C. `auto` does where that pays.",
        choices="auto true false",
    )
    device: str = setting("cpu", "Where it learns. Only the CPU resumes exactly.", choices="cpu gpu")
    log_every_steps: Size = setting(1000, "Steps between lines of metrics.")
    histograms: Flag = setting(
        False, "Show the weights' histograms in TensorBoard, with each line of metrics."
    )
    warm_start_from: Optional[str] = setting(
        None, "A run folder whose best weights start this run, with its algorithm's settings.", fixed=True
    )
    baseline: Optional[str] = setting(
        None,
        "The policy in use today: a rule as `module:callable`, the path of a run or an export, or `random`.",
        fixed=True,
    )
    learn_from_baseline: Flag = setting(
        True, "Start from that policy. If false, it is only the yardstick.", fixed=True
    )
    baseline_weight: NonNegative = setting(
        1.0,
        "The first weight of the pull towards its actions. Unset, it is 0 if random actions earn as much.",
        fixed=True,
    )
    baseline_spread: Annotated[List[Positive], AS_LIST] = setting(
        [],
        "For each continuous dimension: how widely its actions vary, on the ±1 scale. Unset: as measured.",
        fixed=True,
    )
    limits: Bounds = setting(
        {}, "Upper limits on the means of `env.info_metrics`, such as `{trip: 0.01}`.", fixed=True
    )
    stop_at_return: Optional[Float] = setting(None, "End the run once an evaluation's return reaches this.")
    patience_evaluations: Optional[Size] = setting(
        None, "End the run after this many evaluations in a row without a higher return than the best."
    )
    max_seconds: Optional[Positive] = setting(
        None, "Save and stop after training for this long. The same command trains for as long again."
    )
    callbacks: Texts = setting(
        [], "Each `module:callable` gets every line of metrics, and may return True to stop."
    )


class EvalConfig(Section):
    every_steps: Count = setting(5000, "Steps between evaluations in training. 0 is off.")
    episodes: Size = setting(10, "Episodes in each of them.")
    min_steps: Optional[Count] = setting(
        None,
        "Short episodes are repeated until this many steps. Unset: 3000, or 0 if `eval.episodes` is set.",
    )
    limit_episodes: Size = setting(1000, "The most episodes played to tell whether `train.limits` are met.")
    num_envs: Optional[Size] = setting(
        None, "Episodes played at once. Unset: `env.num_envs`, or up to 16 where that changes no episode."
    )
    max_episode_steps: Size = setting(10_000, "Cuts the episodes of an environment that has no time limit.")
    env_kwargs: Arguments = setting({}, "Laid over `env.kwargs` to evaluate, such as `{period: validation}`.")


class CheckpointConfig(Section):
    every_steps: Count = setting(5000, "Steps between checkpoints. With 0, only the best and last are saved.")
    keep: Size = setting(3, "Recent checkpoints kept, beside the best.")
    save_replay: Flag = setting(True, "Without it, a resumed run warms up again.")
    rebuild_episodes: Flag = setting(True, "On resume, replay the actions of episodes in progress.")
    rebuild_limit_steps: Count = setting(10_000, "Longer episodes are cut on resume instead.")
    export_best_to: Optional[str] = setting(None, "A folder that gets an export of each new best checkpoint.")


class DistributedConfig(Section):
    actors: Count = setting(0, "Ray actors that collect. 0 collects in the trainer.", fixed=True)
    address: Optional[str] = setting(None, "A Ray cluster to join. Unset: start one on loopback.")
    refresh_updates: Size = setting(64, "Updates between sending weights to the actors.")
    parallel_seeds: Flag = setting(False, "Run `--seeds` as Ray tasks.")


class Config(Section):
    """A run's settings. It is immutable: `load_config(config, {...})` makes a changed copy."""

    seed: Count = setting(0, "Seeds the weights, the environments, exploration and sampling.", fixed=True)
    env: EnvConfig = Field(default_factory=EnvConfig)
    data: DataConfig = Field(default_factory=DataConfig)
    agent: AgentConfig = Field(default_factory=AgentConfig)
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    exploration: ExplorationConfig = Field(default_factory=ExplorationConfig)
    replay: ReplayConfig = Field(default_factory=ReplayConfig)
    train: TrainConfig = Field(default_factory=TrainConfig)
    eval: EvalConfig = Field(default_factory=EvalConfig)
    checkpoint: CheckpointConfig = Field(default_factory=CheckpointConfig)
    distributed: DistributedConfig = Field(default_factory=DistributedConfig)

    _origin: Origin = PrivateAttr(Origin())

    def flat(self) -> Dict[str, Any]:
        """Every value, by dotted key."""
        return _dotted(self.model_dump())

    def choices(self) -> Settings:
        """The values that were given, by dotted key. The rest are defaults, and may follow later choices."""
        return without_open_shapes(self._given())

    def _given(self) -> Settings:
        return _dotted(self.model_dump(exclude_unset=True))

    def normalized_inputs(self, spec: EnvSpec) -> List[Input]:
        return [field for field in spec.inputs if field.kind == "box" and self.network.normalize_observations]

    @property
    def has_memory(self) -> bool:
        return self.network.core != "none"

    @property
    def history_steps(self) -> int:
        """The earlier actions that the policy sees. There are none until warm-up has chosen."""
        return 0 if isinstance(self.network.history, str) else self.network.history

    @property
    def frames(self) -> int:
        """The observations that the network sees at once. A core remembers those of its history itself."""
        return max(self.env.frame_stack, 1 if self.has_memory else self.history_steps + 1)

    @property
    def window_rows(self) -> int:
        """The rows of replay that one step's input is cut from."""
        return max(self.frames, self.history_steps)

    @property
    def learns_from_logs(self) -> bool:
        """Then there is no step of an environment, and the run's clock counts updates."""
        return bool(self.data.files)

    @property
    def may_follow_baseline(self) -> bool:
        train = self.train
        return not self.learns_from_logs and starts_from_a_rule(
            train.baseline, train.learn_from_baseline, train.warm_start_from
        )

    @property
    def follows_baseline(self) -> bool:
        return self.may_follow_baseline and self.train.baseline_weight > 0

    @property
    def baseline_noise(self) -> List[float]:
        """For each continuous dimension: the deviation of exploration near the baseline."""
        spread = self.train.baseline_spread if self.follows_baseline else []
        return [_NOISE_IN_SPREADS * own for own in spread]

    @property
    def on_policy(self) -> bool:
        return self.replay.sampling != "replay"

    @property
    def learns_whole_episodes(self) -> bool:
        return self.replay.sampling == "episodes"

    @property
    def learns_rollouts(self) -> bool:
        return self.replay.sampling == "rollouts"


SECTIONS: Dict[str, Any] = {
    name: field.annotation for name, field in Config.model_fields.items() if name != "seed"
}
BASE: Settings = {
    "seed": Config.model_fields["seed"].default,
    **{
        f"{name}.{key}": field.default
        for name, section in SECTIONS.items()
        for key, field in section.model_fields.items()
    },
}
KEYS = list(BASE)


def without_open_shapes(settings: Settings) -> Settings:
    """`auto` for the network's shape is no choice: a stored run, or a warm start, keeps its own."""
    shapes = ("network.items", "network.history")
    return {key: value for key, value in settings.items() if not (key in shapes and value == "auto")}


def _dotted(sections: Dict[str, Any]) -> Settings:
    settings = {"seed": sections.pop("seed")} if "seed" in sections else {}
    settings.update({f"{name}.{key}": x for name, values in sections.items() for key, x in values.items()})
    return settings


def nested(settings: Settings) -> Dict[str, Any]:
    """By section, in the schema's order."""
    sections: Dict[str, Any] = {}
    for key in (key for key in KEYS if key in settings):
        section, _, name = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[name] = settings[key]
    return sections


def is_fixed(key: str) -> bool:
    """True if a resumed run could not honour a new value for this key."""
    section, _, name = key.rpartition(".")
    return section == "network" or SECTIONS.get(section, Config).traits(name)["fixed"]

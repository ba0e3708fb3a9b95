"""usage: rl-estimator presets

Lists the presets, which --config takes by name.
"""

import itertools
from pathlib import Path
from typing import Any, List

from rl_estimator.cli.main import command_line


def define_flags(flags: Any) -> None:
    pass


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.config.loading import load_config, presets

    rows, files = [["Preset", "Algorithm", "Steps", "Environment", ""]], presets()
    for name, path in files.items():
        config = load_config(path)
        steps = f"{config.train.env_steps:,}"
        rows.append([name, config.agent.algo or "", steps, config.env.id or "", _opening_comment(path)])
    names, algorithms, budgets = (max(len(row[column]) for row in rows) for column in range(3))
    for name, algorithm, steps, env, note in rows:
        print(f"{name:{names}}  {algorithm:{algorithms}}  {steps:>{budgets}}  {env}")
        if note:
            print(f"    {note}")
    print(f"\nThe files are in {path.parent}. To train one:")
    print(" ", command_line("train", "--config=PRESET", "--model_dir=DIR"))


def _opening_comment(path: Path) -> str:
    lines = path.read_text(encoding="utf-8").splitlines()
    comment = itertools.takewhile(lambda line: line.startswith("#"), lines)
    return "\n    ".join(line.lstrip("# ") for line in comment)

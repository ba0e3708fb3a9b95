"""usage: rl-estimator check [--env=ID] [--config=PRESET|FILE] [--baseline=module:callable|PATH]
    [--data=LOG]... [--set=section.key=VALUE]...

Plays random actions for a few seconds, and says what training will make of the environment.
A baseline is scored too. A log is read, and described.
It exits with 1 if training would fail, and with 0 otherwise, even after warnings.
"""

import textwrap
from typing import Any, List

from rl_estimator.cli.train import define_run_flags, overrides_of

_INDENT = 15


def define_flags(flags: Any) -> None:
    define_run_flags(flags)
    del flags.model_dir


def run(flags: Any, arguments: List[str]) -> None:
    from rl_estimator.config.loading import load_config
    from rl_estimator.runs.examination import examine

    warnings = 0
    for remark in examine(load_config(flags.config, overrides_of(flags))):
        _show(remark.topic, f"Warning: {remark.text}" if remark.remedy else remark.text)
        if remark.remedy:
            _show("", f"Remedy: {remark.remedy}")
            warnings += 1
    print(f"\nNothing was found that would stop training. Warnings: {warnings}.")


def _show(topic: str, text: str) -> None:
    lines = textwrap.fill(text, 110, initial_indent=topic.ljust(_INDENT), subsequent_indent=" " * _INDENT)
    print(lines, flush=True)  # The next step may crash the process.

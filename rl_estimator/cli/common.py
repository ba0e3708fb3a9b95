"""What several commands share."""

import os
import shlex
import sys
from typing import Any

from rl_estimator.errors import UserError


def required(flags: Any, name: str) -> Any:
    if not flags[name].value:
        raise UserError(f"--{name} is required. See --help.")
    return flags[name].value


def command_line(command: str, *arguments: str) -> str:
    """A command for the user to type, in the way that they started this one."""
    script = sys.argv[0]
    if script.endswith(".py") and os.path.basename(os.path.dirname(os.path.abspath(script))) == "scripts":
        python = min(sys.executable, os.path.relpath(sys.executable), key=len)
        start = [python, os.path.join(os.path.dirname(script), f"{command}.py")]
    else:
        start = [
            script
            if os.path.basename(script) == "rl-estimator" and not os.path.isabs(script)
            else "rl-estimator",
            command,
        ]
    return " ".join(shlex.quote(word) for word in (*start, *arguments))

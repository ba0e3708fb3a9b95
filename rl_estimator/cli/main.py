"""`rl-estimator COMMAND`. Each command's module has `define_flags(flags)` and `run(flags, arguments)`."""

import contextlib
import importlib
import os
import shlex
import sys
import textwrap
from typing import Any, List, Optional

from absl import flags as absl_flags

from rl_estimator import __version__
from rl_estimator.errors import UserError, suggest
from rl_estimator.system.interrupts import COMMAND_KILLED_AFTER, exit_codes
from rl_estimator.system.process_setup import log_to_stderr, set_up_process

COMMANDS = {
    "check": "Examine an environment before training on it.",
    "train": "Train an agent, or resume its run.",
    "tune": "Search for better settings, and say whether they are really better.",
    "evaluate": "Score a run's checkpoints.",
    "export": "Write a checkpoint as a SavedModel, as ONNX or as C.",
    "predict": "Write a policy's decision for each row of a table.",
    "serve": "Answer TensorFlow Serving's REST calls from an export.",
    "report": "Compare runs in one HTML page.",
    "presets": "List the presets.",
}
_HELP = {"-h", "--help", "-help", "--helpshort", "--helpfull"}


class Flags(absl_flags.FlagValues):
    """Those of one command."""

    def add_text(self, name: str, meaning: str, default: Optional[str] = None) -> None:
        absl_flags.DEFINE_string(name, default, meaning, flag_values=self)

    def add_repeated(self, name: str, meaning: str) -> None:
        absl_flags.DEFINE_multi_string(name, None, meaning, flag_values=self)

    def add_integer(self, name: str, meaning: str, default: Optional[int] = None, **bounds: Any) -> None:
        absl_flags.DEFINE_integer(name, default, meaning, flag_values=self, **bounds)

    def add_switch(self, name: str, meaning: str, default: Optional[bool] = False) -> None:
        absl_flags.DEFINE_boolean(name, default, meaning, flag_values=self)

    def required(self, name: str) -> Any:
        if not self[name].value:
            raise UserError(f"--{name} is required. See --help.")
        return self[name].value


def main(arguments: Optional[List[str]] = None) -> None:
    """Without `arguments`, the command is the whole program, and what it started ends with it."""
    log_to_stderr()
    if arguments is None:
        set_up_process()
    try:
        _dispatch(sys.argv[1:] if arguments is None else arguments, is_program=arguments is None)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _dispatch(arguments: List[str], is_program: bool) -> None:
    if len(arguments) == 2 and arguments[0] == "help":
        arguments = [arguments[1], "--help"]
    if not arguments or arguments[0] in (*_HELP, "help"):
        lines = [f"  {name:10}{summary}" for name, summary in COMMANDS.items()]
        print("usage: rl-estimator COMMAND [--help]\n", *lines, sep="\n")
        return
    name, *rest = arguments
    if name == "--version":
        print(__version__)
        return
    if name not in COMMANDS:
        raise UserError(f"{name} is not a command.{suggest(name, COMMANDS)}")
    command = importlib.import_module(f"rl_estimator.cli.{name}")
    flags = Flags()
    flags.set_gnu_getopt(True)
    command.define_flags(flags)
    if _HELP & set(rest):
        print(command.__doc__, *(_describe(flags[flag]) for flag in flags), sep="\n")
        return
    takes_arguments = getattr(command, "TAKES_ARGUMENTS", False)
    try:
        positional = flags([name, *rest])[1:]
    except absl_flags.UnrecognizedFlagError as error:
        hint = _hint(error.flagname, flags, takes_arguments)
        raise UserError(f"{name} has no flag --{error.flagname}.{hint}") from None
    except absl_flags.Error as error:
        raise UserError(f"{error} See {name} --help.") from None
    if positional and not takes_arguments:
        remedy = f"See {name} --help."
        if "set" in flags and flags.set and "=" in positional[0]:
            remedy = "Give each setting its own --set."
        elif "model_dir" in flags and not flags.model_dir:
            remedy = "The run's folder goes in --model_dir=DIR."
        raise UserError(f"{name} takes only flags, and got {positional[0]!r}. {remedy}")
    with contextlib.ExitStack() as stack:
        if name != "serve":  # It starts no process, and has its own way to stop.
            from rl_estimator.system.processes import guarded

            if is_program:
                stack.enter_context(guarded(COMMAND_KILLED_AFTER))
            stack.enter_context(exit_codes())
        command.run(flags, positional)


def _describe(flag: Any) -> str:
    text = flag.help.partition(";\n")[0]  # absl adds a line of its own to a flag that may be repeated.
    if flag.default not in (None, []) and not flag.boolean:
        text += f" Default: {flag.default}."
    return textwrap.fill(f"--{flag.name}: {text}", 100, initial_indent="  ", subsequent_indent="      ")


def _hint(unknown: str, flags: Any, takes_arguments: bool) -> str:
    if unknown == "model_dir" and takes_arguments:
        return " Name the folder without a flag."
    if "set" in flags:
        from rl_estimator.config.schema import KEYS

        keys = [key for key in KEYS if unknown in (key, key.partition(".")[2])]
        if keys:
            return f" Write {' or '.join(f'--set={key}=VALUE' for key in keys)}."
    return suggest(f"--{unknown}", [f"--{known}" for known in flags])


def command_line(command: str, *arguments: str) -> str:
    """A command for the user to type, in the way that they started this one."""
    script = sys.argv[0]
    if script.endswith(".py") and os.path.basename(os.path.dirname(os.path.abspath(script))) == "scripts":
        python = min(sys.executable, os.path.relpath(sys.executable), key=len)
        start = [python, os.path.join(os.path.dirname(script), f"{command}.py")]
    else:
        is_relative = os.path.basename(script) == "rl-estimator" and not os.path.isabs(script)
        start = [script if is_relative else "rl-estimator", command]
    return " ".join(shlex.quote(word) for word in (*start, *arguments))

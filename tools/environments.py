"""Builds the virtual environments from the lock files, and writes those files. The Makefile runs it."""

import argparse
import fcntl
import hashlib
import json
import platform
import re
import sys
from pathlib import Path
from typing import List, Set

from toolchain import REQUIREMENTS, ROOT, TOOLS, SetupError, python_for, say, uv

OTHER_LOCKS = ("current", "peers", "rltools", "simulators")
PYTHONS = {"tensorflow-1.15": "3.7", "tensorflow-2.15": "3.11", **dict.fromkeys(OTHER_LOCKS, "3.11")}
IS_X86_64 = platform.machine().lower() in ("x86_64", "amd64")

# Not minatar: it is GPL, and it brings pandas and SciPy, which TensorFlow then imports at every start.
TEST_EXTRAS = set("dev serve onnx report tune tables video ray mujoco popgym gymnasium".split())
X86_64_EXTRAS = {"box2d", "atari"}  # No wheels for Linux on Arm.


def build_project(folder: Path, tensorflow: str, extras: Set[str], for_tests: bool) -> None:
    if tensorflow == "1" and not IS_X86_64:
        raise SetupError(f"TensorFlow 1.15 has no wheel for {platform.machine()}. Leave out TF=1.")
    known = re.findall(r'^    "(\w+)": \[', (ROOT / "setup.py").read_text(), re.MULTILINE)
    for unknown in sorted(extras - set(known)):
        raise SetupError(f"there is no extra {unknown!r}. Choose from: {', '.join(known)}.")
    if tensorflow == "2":
        lock, why = "tensorflow-2.15", "as asked"
    elif IS_X86_64:
        lock, why = "tensorflow-1.15", "TF=2 chooses 2.15"
    else:
        lock, why = "tensorflow-2.15", f"1.15 has no wheel for {platform.machine()}"
    say(f"{folder.name} uses TensorFlow {lock.partition('-')[2]} on Python {PYTHONS[lock]} ({why})")
    if for_tests:
        extras = extras | TEST_EXTRAS | (X86_64_EXTRAS if IS_X86_64 else set())
    build(folder, lock, extras)


def build(folder: Path, lock: str, extras: Set[str]) -> None:
    """Installs the package with `extras` at the lock's versions; for another lock, that lock alone."""
    has_package = lock.startswith("tensorflow")
    lock_file = REQUIREMENTS / f"{lock}.txt"
    python = folder / "bin" / "python"
    stamp_file = folder / "built-from.json"
    sources = lock_file.read_bytes() + ((ROOT / "setup.py").read_bytes() if has_package else b"")
    stamp = {"folder": str(folder), "lock": lock, "digest": hashlib.sha256(sources).hexdigest()}
    try:
        before = json.loads(stamp_file.read_text())
    except (OSError, ValueError):
        before = {}
    if python.exists() and not stamp_file.exists():
        raise SetupError(f"{folder} was not made by set-up, which would replace it. Move or delete it first.")
    # An environment holds absolute paths, so one that was moved or copied is made again.
    is_usable = python.exists() and all(before.get(key) == stamp[key] for key in ("folder", "lock"))
    had_extras = set(before.get("extras", []))
    if is_usable and before["digest"] == stamp["digest"] and extras <= had_extras:
        return

    say(f"installing requirements/{lock_file.name} into {folder.name}")
    if not is_usable:
        base = python_for(PYTHONS[lock])
        uv("venv", "--quiet", "--clear", "--python", base, folder, failure=f"could not make {folder}.")
        stamp_file.write_text(json.dumps({**stamp, "digest": "unfinished"}))
    extras = extras | had_extras
    # A relative path, because uv splits these options' values at spaces.
    pins = lock_file.relative_to(ROOT)
    package = f".[{','.join(sorted(extras))}]" if extras else "."
    wanted = ["-e", package, "-c", pins, "-b", pins] if has_package else ["-r", pins]
    failure = f"could not install into {folder.name}; the reason is above. Running this again is safe."
    uv("pip", "install", "--quiet", "--compile-bytecode", "--python", python, *wanted, failure=failure)
    stamp_file.write_text(json.dumps({**stamp, "extras": sorted(extras)}))


def write_locks(options: List[str]) -> None:
    for lock, version in PYTHONS.items():
        source = (
            ["setup.py", "--all-extras"] if lock.startswith("tensorflow") else [f"requirements/{lock}.in"]
        )
        if lock == "simulators":
            source.append("setup.py")
        target = REQUIREMENTS / f"{lock}.txt"
        resolve = ["--python", python_for(version), "--python-platform", "x86_64-manylinux_2_28"]
        output = ["--quiet", "--no-header", "--no-annotate", "--output-file", target]
        uv("pip", "compile", *source, *resolve, *output, *options, failure=f"could not write {target.name}.")
        # PyTorch's build, CPU or CUDA, is left to the machine that installs it.
        pins = re.sub(r"^(nvidia-|cuda-|triton=).*\n|\+cpu$", "", target.read_text(), flags=re.MULTILINE)
        target.write_text(f"# Written by `make lock`, for Python {version}.\n{pins}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    project = commands.add_parser("project", help="the package, with what the tests need")
    project.add_argument("folder")
    project.add_argument("--tensorflow", choices=["auto", "1", "2"], default="auto")
    project.add_argument("--extras", default="")
    project.add_argument("--bare", action="store_true", help="leave out what the tests need")
    other = commands.add_parser("other", help="an environment without the package")
    other.add_argument("folder")
    other.add_argument("lock", choices=OTHER_LOCKS)
    commands.add_parser("lock", help="write the lock files; further options go to `uv pip compile`")
    options, for_uv = parser.parse_known_args()
    if for_uv and options.command != "lock":
        parser.error(f"unrecognized arguments: {' '.join(for_uv)}")

    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / "busy").open("w") as busy:
        fcntl.flock(busy, fcntl.LOCK_EX)  # Two `make` commands may start at once.
        if options.command == "project":
            extras = set(options.extras.replace(",", " ").split())
            build_project(ROOT / options.folder, options.tensorflow, extras, not options.bare)
        elif options.command == "other":
            build(ROOT / options.folder, options.lock, set())
        else:
            write_locks(for_uv)


if __name__ == "__main__":
    try:
        main()
    except SetupError as error:
        sys.exit(f"setup: {error}")

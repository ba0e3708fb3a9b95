"""Finds or fetches what set-up needs: uv, and a Python of a given version. Standard library only."""

import ast
import os
import shutil
import ssl
import subprocess
import sys
from functools import lru_cache
from pathlib import Path
from typing import Dict, Iterator

ROOT = Path(__file__).resolve().parent.parent
REQUIREMENTS = ROOT / "requirements"
TOOLS = ROOT / ".tools"
TOOLS_PYTHON = TOOLS / "venv" / "bin" / "python"
PYENV = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")

# pyenv leaves out profile-guided optimisation unless asked, and collecting then takes a third longer.
_IS_NOT_A_SLOW_BUILD = (
    "import sys, sysconfig; assert '--enable-optimizations' in sysconfig.get_config_var('CONFIG_ARGS') "
    f"or not sys.base_prefix.startswith({str(PYENV)!r})"
)

# uv does not read pip's settings, and a machine behind a mirror has only those.
UV_NAMES = {
    "index-url": "UV_DEFAULT_INDEX",
    "find-links": "UV_FIND_LINKS",
    "cert": "SSL_CERT_FILE",
}


class SetupError(Exception):
    pass


def say(message: str) -> None:
    print(f"setup: {message}", file=sys.stderr, flush=True)


def run(*command, failure: str, env=None) -> None:
    if subprocess.run([str(part) for part in command], cwd=ROOT, env=env, stdout=sys.stderr).returncode:
        raise SetupError(failure)


def works(python, check: str = "pass") -> bool:
    try:
        return subprocess.run([str(python), "-c", check], capture_output=True).returncode == 0
    except OSError:
        return False


@lru_cache(maxsize=None)
def _require_tool(name: str) -> None:
    if not works(TOOLS_PYTHON, "import pip"):
        failure = f"{sys.executable} cannot make a virtual environment. On Debian: apt install python3-venv"
        run(sys.executable, "-m", "venv", "--clear", TOOLS / "venv", failure=failure)
    install = [TOOLS_PYTHON, "-m", "pip", "install", "-q", "--disable-pip-version-check"]
    failure = f"pip could not install {name}. Check the network and pip's settings, then run this again."
    run(*install, "-c", REQUIREMENTS / "tools.txt", name, failure=failure)


@lru_cache(maxsize=None)
def _network_environment() -> Dict[str, str]:
    found = {}
    listing = subprocess.check_output([str(TOOLS_PYTHON), "-m", "pip", "config", "list"], text=True)
    # Lines read `section.key='value'`. Those from the environment, `:env:`, go last and so win.
    for line in sorted(listing.splitlines(), key=lambda line: line.startswith(":env:")):
        key, _, value = line.partition("=")
        name = UV_NAMES.get(key.rpartition(".")[2])
        if name:
            value = ast.literal_eval(value)
            found[name] = ",".join(value.split()) if name == "UV_FIND_LINKS" else value
    system_certificates = ssl.get_default_verify_paths().cafile
    if system_certificates:
        found.setdefault("SSL_CERT_FILE", system_certificates)
    return {**found, **os.environ}


def uv(*arguments, failure: str) -> None:
    _require_tool("uv")
    program = TOOLS_PYTHON.with_name("uv")
    run(program, "--no-python-downloads", *arguments, failure=failure, env=_network_environment())


def _candidates(version: str) -> Iterator[Path]:
    name = f"python{version}"
    yield Path(sys.executable)
    for folder in os.get_exec_path():
        yield Path(folder, name)
    yield from sorted(PYENV.glob(f"versions/{version}.*/bin/{name}"), reverse=True)
    yield TOOLS / name / "bin" / name


def python_for(version: str) -> Path:
    """An installed Python of this version, unless it is a slow build; or else conda-forge's."""
    # A pyenv shim may not run, and a Python built by hand may lack modules that TensorFlow imports.
    check = f"import bz2, ctypes, ssl, sys, zlib; assert sys.version.startswith('{version}.')"
    slow = None
    for candidate in _candidates(version):
        if works(candidate, check):
            if works(candidate, _IS_NOT_A_SLOW_BUILD):
                return candidate
            slow = slow or candidate
    found = f"only an unoptimised Python {version}" if slow else f"no Python {version}"
    say(f"found {found}; fetching one from conda-forge into {TOOLS.name}/")
    try:
        return _fetch(version, check)
    except SetupError:
        if slow is None:
            raise
        say(f"that failed, so {slow} is used")
        return slow


def _fetch(version: str, check: str) -> Path:
    _require_tool("py-rattler")
    prefix = TOOLS / f"python{version}"
    shutil.rmtree(prefix, ignore_errors=True)
    remedy = "install it and put it on PATH" + (", or use TensorFlow 2.15 with TF=2" * (version == "3.7"))
    failure = f"could not fetch Python {version}. Run this again, or {remedy}."
    fetch = Path(__file__).with_name("fetch_python.py")
    run(TOOLS_PYTHON, fetch, version, prefix, failure=failure, env=_network_environment())
    python = prefix / "bin" / f"python{version}"
    if not works(python, check):
        raise SetupError(failure)
    return python

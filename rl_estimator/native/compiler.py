"""The machine's C compiler, and the user's cache of what it has built."""

import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple, Optional, Sequence, Tuple

from rl_estimator.native.piece import CannotCompile

# Not -ffast-math: it assumes that there is no NaN, and regroups sums.
# -O2 would compile more slowly, and run no faster. The second flag is the one that fuses multiply and add.
_FAST = """
    -O1 -fexpensive-optimizations -ftree-vectorize -fopenmp-simd -ffp-contract=fast -fno-math-errno
    -fno-trapping-math -fwrapv -pipe
""".split()
_MOST_LIBRARIES = 500  # Of some 50 KB each.
_ABANDONED_SECONDS = 24 * 3600


class Compiler(NamedTuple):
    command: Tuple[str, ...]
    fast_flags: Tuple[str, ...]  # For this very processor.
    macros: str  # They tell its version, and the instructions that it may use.

    @property
    def lanes(self) -> int:
        """Floats in a vector register."""
        return 16 if "__AVX512F__" in self.macros else 8 if "__AVX__" in self.macros else 4


def find_compiler() -> Compiler:
    return _examined(os.environ.get("CC") or "cc", os.environ.get("PATH"))


@functools.lru_cache(maxsize=None)
def _examined(name: str, search_path: Optional[str]) -> Compiler:
    command = tuple(shlex.split(name))
    if not command or not shutil.which(command[0], path=search_path):
        raise CannotCompile(f"there is no C compiler ({name}). Install one, or name it in CC")
    flags = (*_FAST, "-march=native" if platform.machine() == "x86_64" else "-mcpu=native")
    macros = _run([*command, *flags, "-dM", "-E", "-x", "c", os.devnull])
    return Compiler(command, flags, "\n".join(sorted(macros.splitlines())))


def build(source: Path, flags: Sequence[str], folder: str) -> Path:
    library = Path(folder, f"{source.stem}.so")
    _run([*find_compiler().command, *flags, "-shared", "-fPIC", "-o", str(library), str(source), "-lm"])
    return library


def load_once(source: Path, flags: Sequence[str]) -> Any:
    """The library of this file, which is not kept."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            return ctypes.CDLL(str(build(source.absolute(), flags, folder)))
    except OSError as error:
        raise CannotCompile(f"compiled code cannot be written or loaded ({error})") from None


def load(source: str) -> Any:
    """The library of this source, from the cache if it is there."""
    compiler = find_compiler()
    key = _digest(repr((compiler, source)).encode())
    try:
        cache = _own_cache()
        # A library's name ends in the digest of its bytes, since loading a damaged one would crash.
        for path in cache.glob(f"{key}-*.so"):
            if path.stem == f"{key}-{_digest(path.read_bytes())}":
                path.touch()
                return ctypes.CDLL(str(path))
        _sweep(cache)
        return _built(source, compiler, cache, key)
    except OSError:  # Such as a home that is read-only.
        try:
            return _built(source, compiler, None, key)
        except OSError as error:
            raise CannotCompile(f"compiled code cannot be written or loaded ({error})") from None


def _built(source: str, compiler: Compiler, cache: Optional[Path], key: str) -> Any:
    with tempfile.TemporaryDirectory(".tmp", dir=cache) as folder:
        path = Path(folder, f"{key}.c")
        path.write_text(source)
        library = build(path, compiler.fast_flags, folder)
        if cache:  # One rename, so that neither a kill nor another run can leave half a file.
            kept = cache / f"{key}-{_digest(library.read_bytes())}.so"
            library.replace(kept)
            library = kept
        return ctypes.CDLL(str(library))


def _own_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME", "")
    cache = Path(base if os.path.isabs(base) else os.path.expanduser("~/.cache"), "rl_estimator", "native")
    if not cache.is_absolute():
        raise FileNotFoundError("This user has no home.")
    for folder in (cache.parent, cache):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError(f"Others could put code into {folder}.")
    return cache


def _sweep(cache: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # Another run is sweeping too.
        for path in sorted(cache.glob("*.so"), key=os.path.getmtime)[:-_MOST_LIBRARIES]:
            path.unlink()
        for path in cache.glob("*.tmp"):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)


def _run(command: Sequence[str]) -> str:
    try:
        # In a session of its own, so that Ctrl-C does not look like a compiler that fails.
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", start_new_session=True
        )
    except OSError as error:
        raise CannotCompile(f"the C compiler does not start ({error})") from None
    if done.returncode:
        lines = done.stderr.splitlines() or [f"exit code {done.returncode}"]
        cause = next((line for line in lines if "error" in line), lines[0])
        raise CannotCompile(f"the C compiler failed ({cause[-200:]})")
    return done.stdout


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]

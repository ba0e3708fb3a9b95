"""The cache of compiled code is the user's own, and survives damage, kills and parallel runs."""

import concurrent.futures
import os
import stat

import pytest

from rl_estimator.native import compiler
from rl_estimator.native.piece import CannotCompile

SOURCE = "int answer(void) { return 42; }"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "rl_estimator" / "native"


def test_parallel_builds_leave_one_whole_library_which_is_then_used(cache, monkeypatch):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert [library.answer() for library in pool.map(compiler.load, [SOURCE] * 3)] == [42] * 3
    assert [path.suffix for path in cache.iterdir()] == [".so"]
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    monkeypatch.setattr(compiler, "build", None)
    assert compiler.load(SOURCE).answer() == 42


def test_a_damaged_library_is_built_again_and_leftovers_are_swept(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "first"))  # This process keeps that file mapped.
    compiler.load(SOURCE)
    (whole,) = (tmp_path / "first").rglob("*.so")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name in ("killed.tmp", "at work.tmp"):
        (cache / name).mkdir(0o700, parents=True)
    os.utime(cache / "killed.tmp", (0, 0))
    (cache / whole.name).write_bytes(whole.read_bytes()[:5000])
    assert compiler.load(SOURCE).answer() == 42
    assert (cache / whole.name).read_bytes() == whole.read_bytes()
    assert {path.name for path in cache.iterdir()} == {whole.name, "at work.tmp"}


def test_the_least_recently_used_libraries_go(cache, monkeypatch):
    monkeypatch.setattr(compiler, "_MOST_LIBRARIES", 1)
    cache.mkdir(0o700, parents=True)
    for age in range(3):
        (cache / f"{age}.so").touch()
        os.utime(cache / f"{age}.so", (100 - age, 100 - age))
    compiler.load(SOURCE)
    assert [path.name for path in cache.glob("?.so")] == ["0.so"]


def test_a_folder_that_others_can_write_to_is_not_used(cache):
    cache.mkdir(parents=True)
    cache.chmod(0o777)
    assert compiler.load(SOURCE).answer() == 42
    assert not list(cache.iterdir())


def test_a_failure_is_told_in_one_line(cache):
    with pytest.raises(CannotCompile, match=r"^the C compiler failed \(.*error.*\)$"):
        compiler.load("no C at all")
    assert not list(cache.iterdir())

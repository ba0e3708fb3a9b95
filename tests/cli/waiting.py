"""For tests that run a command beside themselves."""

import contextlib
import subprocess
import time

from tests.support import ROOT, script_command, tiny_settings


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "It never happened."
        time.sleep(0.05)


def tiny_flags(env, overrides=None):
    return [f"--set={key}={value}" for key, value in tiny_settings(env, None, overrides).items()]


@contextlib.contextmanager
def started(name, *arguments, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(script_command(name, *arguments), cwd=ROOT, **options) as process:
        try:
            yield process
        finally:
            process.kill()

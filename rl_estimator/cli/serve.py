"""usage: rl-estimator serve --export_dir=DIR [--name=policy] [--host=127.0.0.1] [--port=8501]

Answers TensorFlow Serving's REST calls from the newest version in DIR, and takes up new ones as they appear.
Prints the model's URL once it is listening. There is no authentication.
After SIGTERM or Ctrl-C it ends within 10 seconds.
"""

import os
import signal
import threading
import time
from typing import Any, List

from absl import flags as absl_flags

from rl_estimator.cli.main import command_line, required
from rl_estimator.errors import UserError
from rl_estimator.policies.serving.limits import STOP_SECONDS, Limits
from rl_estimator.system.importing import import_extra


def define_flags(flags: Any) -> None:
    absl_flags.DEFINE_string("export_dir", None, "The folder that holds the versions.", flag_values=flags)
    absl_flags.DEFINE_string("name", "policy", "The model's name in URLs.", flag_values=flags)
    absl_flags.DEFINE_string("host", "127.0.0.1", "The address to listen on.", flag_values=flags)
    absl_flags.DEFINE_integer("port", 8501, "The port. 0 takes a free one.", 0, 65535, flag_values=flags)
    absl_flags.DEFINE_integer("versions", 2, "How many of the newest stay loaded.", 1, flag_values=flags)
    absl_flags.DEFINE_integer("max_batch", 1024, "The most rows in a request.", 1, flag_values=flags)
    absl_flags.DEFINE_integer("max_body_mb", 16, "The largest request, in MiB.", 1, flag_values=flags)
    absl_flags.DEFINE_integer(
        "stall_seconds", 30, "How long a client may stall in mid-request.", 1, flag_values=flags
    )


def run(flags: Any, arguments: List[str]) -> None:
    export_dir, host = required(flags, "export_dir"), required(flags, "host")
    for module in ("starlette", "uvicorn", "prometheus_client"):
        import_extra(module, "serve")

    from rl_estimator.policies.serving.server import Server
    from rl_estimator.storage.run_folder import RunFolder, checked_path

    if RunFolder(export_dir).exists():
        export = command_line("export", f"--model_dir={export_dir}", "--export_dir=DIR")
        raise UserError(f"{export_dir} is a run, and serve takes an export. Make one with: {export}")
    limits = Limits(flags.max_body_mb * 2**20, flags.max_batch, flags.stall_seconds)
    server = Server(checked_path(export_dir), flags.name, host, flags.port, flags.versions, limits)
    for number in (signal.SIGINT, signal.SIGTERM):  # Newer uvicorns raise it again once they have stopped.
        signal.signal(number, lambda *_: server.stop())
    threading.Thread(target=_end_if_stuck, args=[server], daemon=True).start()
    print(server.url, flush=True)
    server.run()


def _end_if_stuck(server: Any) -> None:
    """A thread inside TensorFlow, or on a dead disk, cannot be interrupted. There is nothing to save."""
    server.stopping.wait()
    time.sleep(STOP_SECONDS - 2)
    if not server.has_stopped:
        os.write(2, os.fsencode(f"Error: Stopped while still waiting for {server.waiting_for()}.\n"))
        os._exit(1)

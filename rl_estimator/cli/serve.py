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

from rl_estimator.cli.main import command_line
from rl_estimator.errors import UserError
from rl_estimator.policies.serving.limits import STOP_SECONDS, Limits
from rl_estimator.system.importing import import_extra


def define_flags(flags: Any) -> None:
    flags.add_text("export_dir", "The folder that holds the versions.")
    flags.add_text("name", "The model's name in URLs.", "policy")
    flags.add_text("host", "The address to listen on.", "127.0.0.1")
    flags.add_integer("port", "The port. 0 takes a free one.", 8501, lower_bound=0, upper_bound=65535)
    flags.add_integer("versions", "How many of the newest stay loaded.", 2, lower_bound=1)
    flags.add_integer("max_batch", "The most rows in a request.", 1024, lower_bound=1)
    flags.add_integer("max_body_mb", "The largest request, in MiB.", 16, lower_bound=1)
    flags.add_integer("stall_seconds", "How long a client may stall in mid-request.", 30, lower_bound=1)


def run(flags: Any, arguments: List[str]) -> None:
    export_dir, host = flags.required("export_dir"), flags.required("host")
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

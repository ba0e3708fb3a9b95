"""Starts Ray on loopback, or joins a cluster."""

import contextlib
import logging
import os
import signal
import socket
import sys
import threading
from typing import Any, Dict, Iterator, Optional

from rl_estimator.errors import UserError
from rl_estimator.system.importing import import_extra
from rl_estimator.system.interrupts import waits_for

_LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 5
_OBJECT_STORE_BYTES = 2**30


def import_ray(loopback: bool) -> Any:
    """Without `loopback`, Ray finds this machine's address by aiming a socket at a public one."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if loopback:
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # For the processes that Ray starts.
    with _keeping_sigterm():
        ray = import_extra("ray", "ray")
    if loopback:
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # It may have been imported already.
    return ray


def loopback_node(cpus: int) -> Dict[str, Any]:
    """Arguments for a node that reaches nothing outside. Told of no TPU, Ray asks no metadata server."""
    return {
        "num_cpus": cpus,
        "num_gpus": 0,
        "resources": {"TPU": 0},
        "include_dashboard": False,
        "object_store_memory": _OBJECT_STORE_BYTES,
    }


@contextlib.contextmanager
@waits_for("Ray to start or stop")
def connected(address: Optional[str], local_cpus: int) -> Iterator[Any]:
    """Yields the `ray` module. A connection that the caller's program made is used, and left open."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield sys.modules["ray"]
        return
    loopback = address is None or address.rpartition(":")[0] in (_LOOPBACK, "localhost")
    ray = import_ray(loopback)
    arguments: Dict[str, Any]
    if address is None:
        # Workers that Ray starts ahead of need lack our import path, and would go unused.
        unused = {"enable_worker_prestart": False, "prestart_worker_first_driver": False}
        arguments = {"address": "local", "_node_ip_address": _LOOPBACK, "_system_config": unused}
        arguments.update(loopback_node(local_cpus))
    else:
        _require_listening(address)
        # Ray finds a driver's node by its address. Given none, it reads the one that `ray start` stored.
        arguments = {"address": address}
    try:
        with _keeping_sigterm():
            try:
                ray.init(logging_level=logging.ERROR, **arguments)
            except ConnectionError as error:
                raise _no_cluster(address, error) from None
        yield ray
    finally:
        with _keeping_sigterm():
            ray.shutdown()


def runtime_env() -> Dict[str, Any]:
    """Lets workers import this package and the user's modules from where this process does."""
    installed = tuple(os.path.join(prefix, "") for prefix in (sys.prefix, sys.base_prefix))
    paths = [os.path.abspath(path) for path in ("", *sys.path)]
    own = dict.fromkeys(path for path in paths if not path.startswith(installed))
    return {"env_vars": {"PYTHONPATH": os.pathsep.join(own)}}


def head_answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
    except OSError:
        return False
    return True


def _require_listening(address: str) -> None:
    """Ray itself would try for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdigit() or int(port) > 65535:
        raise UserError(
            f"distributed.address is {address!r}. Write HOST:PORT of the cluster's head, or auto."
        )
    try:
        socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise _no_cluster(address, error) from None


def _no_cluster(address: Optional[str], error: Exception) -> UserError:
    return UserError(
        f"No Ray cluster answers at {address or _LOOPBACK} ({error}). Start one there, "
        "or give --set=distributed.address=null to run on this machine."
    )


@contextlib.contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Ray takes the signal over, to exit at once. A trainer must save first."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)

"""What our own commands change about their process. Importing the package changes nothing."""

import contextlib
import ctypes
import gc
import logging
import os
import tempfile
from typing import Iterator

_NOISE = (
    "is deprecated",
    "will be removed in a future version",
    "made no steps",
    "does not include params",
    "not passed to Estimator",
    "Input graph does not use tf.data",
    "TensorFlow will not use",
)
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg")  # The second is WSL's.

_is_ours = False


def set_up_process() -> None:
    """For a process that runs nothing but a command. Call it before TensorFlow is imported."""
    global _is_ours
    _is_ours = True
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    if not any(map(os.path.exists, _GPU_DEVICES)):
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "-1")  # Spares the failed search for a driver.
    logging.getLogger("tensorflow").addFilter(_WithoutNoise())
    logging.getLogger("tensorflow").propagate = False


def log_to_stderr(line_format: str = "%(message)s") -> None:
    handler, logger = logging.StreamHandler(), logging.getLogger("rl_estimator")
    handler.setFormatter(logging.Formatter(line_format))
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)


def keep_freed_memory() -> None:
    """Has glibc reuse a convolution's large temporaries, rather than map and fault them in for each op."""
    trim_threshold, top_pad, mmap_threshold = -1, -2, -3
    for option, megabytes in ((trim_threshold, 256), (top_pad, 64), (mmap_threshold, 32)):
        _tell_glibc("mallopt", option, megabytes << 20)


def return_freed_memory() -> None:
    """Compiling leaves some 20 MB behind that glibc would hold for the rest of the run."""
    _tell_glibc("malloc_trim", 0)


def _tell_glibc(name: str, *arguments: int) -> None:
    function = getattr(ctypes.CDLL(None), name, None) if _is_ours else None
    if function is not None:
        function(*arguments)


@contextlib.contextmanager
def quick_and_quiet_import() -> Iterator[None]:
    """In a command, holds back the garbage collector, and what 2.15 prints about its own GPU plug-ins."""
    if not _is_ours:
        yield
        return
    gc.disable()
    with without_lines(b"Unable to register cu"):
        try:
            yield
        finally:
            gc.freeze()  # Or each full collection would walk TensorFlow's half a million objects again.
            gc.enable()


@contextlib.contextmanager
def without_noise() -> Iterator[None]:
    """For the length of one of our calls, drops what TensorFlow logs about how we use it."""
    logger, noise_filter = logging.getLogger("tensorflow"), _WithoutNoise()
    logger.addFilter(noise_filter)
    try:
        yield
    finally:
        logger.removeFilter(noise_filter)


@contextlib.contextmanager
def without_lines(*phrases: bytes) -> Iterator[None]:
    """Holds back standard error, then prints all but these lines, which no log level of 2.15 turns off."""
    stderr = os.dup(2)
    with tempfile.TemporaryFile() as printed:
        os.dup2(printed.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            printed.seek(0)
            os.write(2, b"".join(line for line in printed if not any(phrase in line for phrase in phrases)))


class _WithoutNoise(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return not any(phrase in record.getMessage() for phrase in _NOISE)

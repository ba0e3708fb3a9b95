"""Checks a size before it is allocated."""

import contextlib
import os

from rl_estimator.errors import UserError


def require_ram(needed_bytes: float, what: str, remedy: str) -> None:
    """Refuses an allocation that this machine, or its container, could not hold."""
    available = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError), open(path) as limit:
            available = min(available, int(limit.read()))
    if needed_bytes > 0.9 * available:
        raise UserError(
            f"{what} would need about {needed_bytes / 1e9:,.1f} GB of RAM, and this machine has "
            f"{available / 1e9:,.1f} GB. {remedy}"
        )

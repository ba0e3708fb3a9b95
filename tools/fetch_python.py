"""Installs conda-forge's Python without conda: `fetch_python.py VERSION FOLDER`."""

import asyncio
import os
import sys

import rattler


async def fetch(version: str, prefix: str) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [f"python {version}.* *_cpython"],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(*sys.argv[1:]))
    os._exit(0)  # Its worker threads are still running, and must not meet an interpreter that is closing.

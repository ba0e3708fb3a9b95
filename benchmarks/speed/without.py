"""`train`, with one of the package's speed tricks switched off. Its first argument names the trick."""

import contextlib
import importlib
import sys
from typing import Any

from rl_estimator.cli.main import main
from rl_estimator.system.process_setup import quick_and_quiet_import, set_up_process


def _replace(module: str, name: str, value: Any) -> None:
    loaded = importlib.import_module(f"rl_estimator.{module}")
    assert hasattr(loaded, name)
    setattr(loaded, name, value)


def _stock_callable(session: Any, feeds: Any, fetches: Any) -> Any:
    return lambda arrays: session.run(fetches, dict(zip(feeds, arrays)))


def switch_off(trick: str) -> None:
    plain = {
        "prebuilt_step": ("hooks.rounds", "prebuild_steps", lambda session: None),
        "prebuilt_acting": ("model.acting", "fast_callable", _stock_callable),
        "quick_compiling": ("model.sessions", "_quick_compiling", contextlib.nullcontext),
        "transposes": ("model.networks.layers", "_LARGE", float("inf")),
        "freed_memory": ("model.graphs", "keep_freed_memory", lambda: None),
        "xla": ("model.paths", "_UPDATES_THAT_REPAY_COMPILING", float("inf")),
    }
    if trick != "none":
        _replace(*plain[trick])


if __name__ == "__main__":
    set_up_process()
    with quick_and_quiet_import():
        switch_off(sys.argv.pop(1))
    sys.argv.insert(1, "train")
    main()

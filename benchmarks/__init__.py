"""All that is measured. Run a module from the project's folder, as `python -m benchmarks.suite.run`."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RESULTS = ROOT / "benchmarks" / "results"

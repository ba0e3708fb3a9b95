#!/usr/bin/env python
"""`rl-estimator predict`, from a clone."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from rl_estimator.cli.main import main

    sys.argv.insert(1, "predict")
    main()

# Every target builds the environments that it needs. See docs/guides/install.md.
#   TF=1|2       TensorFlow 1.15 in .venv, or 2.15 in .venv-tf2. Unset: 1.15 where it runs, in .venv.
#   EXTRAS=a,b   extras beyond those that the tests need
#   ARGS=...     more arguments for pytest, the benchmark or the locking
PYTHON ?= python3
TF ?= auto
VENV := $(if $(filter 2,$(TF)),.venv-tf2,.venv)
BIN := $(VENV)/bin
ENVIRONMENTS := $(PYTHON) tools/environments.py

# Without bytecode, every process that a test or a benchmark starts would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-long check bench suite setup setup-current setup-peers setup-rltools \
	setup-simulators lock

train: setup
	$(BIN)/python scripts/train.py --config=dqn_cartpole --model_dir=runs/dqn_cartpole
	$(BIN)/python scripts/evaluate.py --model_dir=runs/dqn_cartpole
	$(BIN)/python scripts/export.py --model_dir=runs/dqn_cartpole --export_dir=exports/dqn_cartpole

test: setup
	$(BIN)/python -m pytest -n auto $(ARGS)

# .venv-tf2 has TensorFlow's C++ loader and TensorFlow Serving's protos.
test-long: setup setup-current setup-simulators
	@$(ENVIRONMENTS) project .venv-tf2 --tensorflow=2
	RLE_CURRENT_PYTHON="$(CURDIR)/.venv-current/bin/python" RLE_TF2_PYTHON="$(CURDIR)/.venv-tf2/bin/python" \
		RLE_SIMULATORS_PYTHON="$(CURDIR)/.venv-simulators/bin/python" $(BIN)/python -m pytest -n auto -m long $(ARGS)

check: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy rl_estimator

# Our side is the core install, as the peers' is: gym and TensorFlow import some extras at every start.
bench: setup-peers setup-rltools
	@$(ENVIRONMENTS) project .venv-bench --tensorflow=$(TF) --bare --extras=box2d
	.venv-bench/bin/python -m benchmarks.speed.run $(ARGS)

suite:
	@$(ENVIRONMENTS) project $(VENV) --tensorflow=$(TF) --extras=minatar
	$(BIN)/python -m benchmarks.suite.run $(ARGS)

setup:
	@$(ENVIRONMENTS) project $(VENV) --tensorflow=$(TF) --extras="$(EXTRAS)"

setup-current:
	@$(ENVIRONMENTS) other .venv-current current

setup-peers:
	@$(ENVIRONMENTS) other .venv-peers peers

setup-rltools:
	@$(ENVIRONMENTS) other .venv-rltools rltools

setup-simulators:
	@$(ENVIRONMENTS) other .venv-simulators simulators

lock:
	$(ENVIRONMENTS) lock $(ARGS)

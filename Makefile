PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo test test-slow gpu lint lab install

demo: install
	$(BIN)/zerorl run quickstart

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

gpu: install
	ZERORL_TEST_GPU=1 $(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/step.py qwen-gpu --device cuda

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: install
	$(BIN)/jupyter lab --ip 127.0.0.1 --allow-root --ServerApp.root_dir . \
		--LabApp.default_url /lab/tree/notebooks/01_problems.ipynb

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "zerorl needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]'
	touch $@

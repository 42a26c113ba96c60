PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4
GPU_PYTHON := $(if $(WHEELS),PYTHONPATH=$(CURDIR):$(CURDIR)/runs/packages $(PYTHON),$(BIN)/python)
GPU_TESTS := tests/test_gpu.py tests/model/test_kernels.py tests/inference/test_scheduler.py
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: demo gallery test test-slow test-colab test-oldest gpu wheels lint lab install

demo: install
	$(BIN)/zerorl run quickstart

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

# The Colab notebook in a browser, with Colab's versions. Its own first cell installs the project there.
test-colab: install .venv-oldest/installed
	.venv-oldest/bin/python -m pytest --noconftest tests/colab_notebook.py

# The tests of everything that touches torch, transformers or TRL. A CUDA build of torch brings Triton's interpreter.
test-oldest: test-colab
	.venv-oldest/bin/python -m pytest --numprocesses auto --maxprocesses 4 \
		tests/test_gpu.py tests/model tests/inference tests/train $(addprefix tests/experiment/,test_stages.py test_launcher.py test_rehearsal.py) \
		$(wildcard tests/methods/test_ppo_dpo.py tests/methods/test_trl_engine.py)

# With WHEELS=FOLDER, this uses the torch that $(PYTHON) has, takes the rest from the folder, and needs no network.
gpu: $(if $(WHEELS),,install)
	$(if $(WHEELS),$(PYTHON) -m pip install --quiet --no-index --no-deps --upgrade --target runs/packages $(WHEELS)/*.whl)
	$(GPU_PYTHON) benchmarks/gpu.py machine
	ZERORL_TEST_GPU=1 $(GPU_PYTHON) -m pytest --quiet --numprocesses auto --maxprocesses 12 -m "not slow" -k "not numba" $(GPU_TESTS)
	$(GPU_PYTHON) benchmarks/gpu.py

wheels:
	$(PYTHON) -m pip download --quiet --no-deps --only-binary :all: -c constraints.txt -r benchmarks/wheels.txt -d wheels

# The mission's two results lead the index.
FIRST := reports/aha-testbed.html reports/sft-vs-rl-testbed.html
gallery: install
	$(BIN)/zerorl report $(FIRST) $(filter-out $(FIRST) reports/index.html,$(sort $(wildcard reports/*.html))) --out reports/index.html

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

.venv-oldest/installed: constraints-oldest.txt
	$(PYTHON) -m venv --clear .venv-oldest
	.venv-oldest/bin/pip install --quiet --no-compile -r constraints-oldest.txt hypothesis playwright pytest pytest-xdist
	touch $@

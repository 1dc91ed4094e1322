PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist worksteal
OLDEST := .venv-oldest
OLDEST_INSTALL := $(OLDEST)/bin/python -m uv pip install --quiet --compile-bytecode

.PHONY: demo test test-slow test-thorough test-oldest docs generated lint

demo: $(VENV)/installed
	$(BIN)/python -m bin.train_unreal --env=lite/Maze-v0 --total_steps=150000 --logdir=runs/demo

test: $(VENV)/installed-dev
	$(PYTEST) -m 'not slow'

# In parts, since a process keeps every program that XLA has compiled for it. The examples train for
# long enough to repay the optimizing that tests/conftest.py turns off.
test-slow: $(VENV)/installed-dev
	$(PYTEST) -m 'slow and not thorough' tests/agents
	$(PYTEST) -m 'slow and not thorough' --ignore=tests/agents --ignore=tests/test_examples.py
	XLA_FLAGS= $(PYTEST) -m 'not thorough' tests/test_examples.py

test-thorough: $(VENV)/installed-dev
	$(PYTEST) -m thorough tests/agents
	$(PYTEST) -m thorough --ignore=tests/agents

test-oldest: $(OLDEST)/installed
	$(OLDEST)/bin/python -m pytest -q -n 2 --dist worksteal -m 'not slow'

docs: $(VENV)/installed-docs
	$(BIN)/sphinx-build -q -W -b html -c docs . build/docs
	@echo Open build/docs/docs/index.html

generated: $(VENV)/installed
	$(BIN)/python -m tfagents_lite.cli.reference docs
	$(BIN)/python -m tfagents_lite.cli.stubs > tfagents_lite/agents/__init__.pyi

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

$(VENV)/installed-dev: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile -e '.[dev]'
	touch $@ $(VENV)/installed $(VENV)/installed-docs

$(VENV)/installed-docs: setup.py | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e '.[docs]'
	touch $@ $(VENV)/installed

# Python 3.11 is the one that every floor has a wheel for. Minari goes in last and alone, since it
# asks for NumPy 2.
$(OLDEST)/installed: setup.py
	python3.11 -m venv --clear $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	grep -oE '[a-z][][a-z0-9-]*>=[0-9.]+' setup.py | sed 's/>=/==/' > $(OLDEST)/floors.txt
	echo minari > $(OLDEST)/last.txt
	$(OLDEST_INSTALL) -c $(OLDEST)/floors.txt --excludes $(OLDEST)/last.txt -e '.[test]'
	$(OLDEST_INSTALL) -c $(OLDEST)/floors.txt --no-deps -r $(OLDEST)/last.txt
	touch $@

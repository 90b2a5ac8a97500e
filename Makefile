PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
MIN_PYTHON := $(shell cat .python-version)
CHECK_VERSION := -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(MIN_PYTHON)".split("."))))'
DEMO := outputs/demo/$(shell date +%Y-%m-%d_%H-%M-%S)

.PHONY: run test docs setup bench results check-python

run: .venv/.core
ifdef ARGS
	$(BIN)/python train.py $(ARGS)
else
	$(BIN)/python train.py model=hybrid hydra.run.dir=$(DEMO)
	$(BIN)/tercet predict $(DEMO)/best.ckpt --relation grandmother_of --tail Ada_Cherry --top 2 --include-known
endif

test: setup docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

docs: .venv/.docs
	$(BIN)/mkdocs build --strict

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

results: .venv/.core
	$(BIN)/python -m benchmarks.results $(RUNS)

setup: .venv/.extras

check-python:
ifeq ($(wildcard .venv),)
	@$(PYTHON) $(CHECK_VERSION) 2>/dev/null || { echo "Error: $(PYTHON) is not Python $(MIN_PYTHON) or later." \
		"Install that version, then run: make $(MAKECMDGOALS) PYTHON=python$(MIN_PYTHON)" >&2; exit 1; }
else
	@$(BIN)/python $(CHECK_VERSION) 2>/dev/null || { echo "Error: .venv does not have Python $(MIN_PYTHON) or later." \
		"Delete .venv, and make will create it again." >&2; exit 1; }
endif

$(BIN)/python: | check-python
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

.venv/.docs: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[docs]'
	touch .venv/.core $@

.venv/.extras: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[text,bench,dev]'
	touch .venv/.core .venv/.docs $@

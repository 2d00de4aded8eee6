# Needs Python 3.11 or later. Every target makes its own environment in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e
SCRIPTS := services/tailrace_service/dashboard/*.js

export ORT_DISABLE_TELEMETRY := 1
export DENO_NO_UPDATE_CHECK := 1
export PATH := $(PATH):$(CURDIR)/.tools/bin

.PHONY: demo test lint tools reference test-gpu bench

demo: .venv/demo.installed
	$(BIN)/tailrace demo $(ARGS)

# Tests start hundreds of processes, so the source is compiled once. They run in one process more
# than there are cores, since they often wait.
test: lint tools
	$(BIN)/python -m compileall -q models services
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 3 --dist loadgroup --no-loadscope-reorder $(ARGS)

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/deno lint $(SCRIPTS)
	$(BIN)/deno fmt --check --line-width 100 $(SCRIPTS)
	$(BIN)/mypy
	$(BIN)/lint-imports

tools:
	@sh tests/install-tools.sh

reference: .venv/dev.installed
	$(BIN)/python -m reference

test-gpu: .venv/dev.installed
	$(BIN)/python -m benchmarks.gpu $(ARGS)

bench: .venv/dev.installed
	@sh tests/install-tools.sh wrk h2load
	$(BIN)/python -m benchmarks.serving $(ARGS)
	$(BIN)/python -m benchmarks.service.costs

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml constraints.txt $(wildcard proto/*.proto) | $(BIN)/python
	@echo "Installing tailrace[$*] into .venv; the first time takes a few minutes."
	$(INSTALL) '.[$*]'
	@touch $@

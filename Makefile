PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SLOW := tests/faults tests/deployment tests/slow

.PHONY: demo test test-slow lint bench bench-docs

demo: $(VENV)/.report
	$(BIN)/pcadist demo

test: $(VENV)/.dev
	$(BIN)/pytest $(SLOW:%=--ignore=%)

# Kills, clusters, Slurm, Kubernetes and memory. A test whose programs are missing says so and skips.
test-slow: $(VENV)/.dev
	$(BIN)/pytest $(SLOW)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# One suite or a few: make bench SUITES=headline
SUITES ?= headline split reindex formats retrieval cluster matrix
bench: $(VENV)/.bench
	set -e; for suite in $(SUITES); do $(BIN)/python -m benchmarks.$$suite; done

bench-docs: $(VENV)/.bench
	$(BIN)/python -m benchmarks.publish

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The name of the stamp is the extra that it installs.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	$(BIN)/python -m compileall -q pcadist
	touch $@

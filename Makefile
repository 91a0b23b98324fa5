PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup

.PHONY: report test test-platforms lint setup docs lock

report: $(INSTALLED)
	$(BIN)/snakemake --cores 8 reports/summary.pdf

test: $(INSTALLED)
	$(PYTEST) -m 'not platform'

test-platforms: $(INSTALLED)
	$(PYTEST) -m platform

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(abspath $(BIN)):$$PATH" snakefmt --check Snakefile rules
	$(BIN)/mypy
	PYTHONPATH=scripts $(BIN)/lint-imports --no-cache

setup: $(INSTALLED)

docs: $(INSTALLED)
	$(BIN)/python -m accelrepro.plan.reference > docs/reference.md

# First comes the build of torch for this machine's cards, if that is not the default one.
# The pins are constraints, so pip installs only what this platform's build of torch needs.
$(INSTALLED): pyproject.toml envs/host.lock.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "accelrepro needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	PYTHONPATH=scripts $(BIN)/python -m accelrepro.accelerators
	$(BIN)/python -m pip install --quiet --constraint envs/host.lock.txt --editable '.[dev]'
	touch $@

# Pins whatever is installed in the environment now.
lock:
	{ echo '# Written by `make lock`, and given to pip as constraints.'; \
	  $(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//'; } > envs/host.lock.txt

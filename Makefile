# Every target makes .venv first if it needs to.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: setup run test test-all lint code-ids constraints

setup: .venv/installed

run: .venv/installed
	$(BIN)/snakemake --cores 4 --resources gpu=1

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Adds the tests that build a wheel and install it in new environments.
test-all: .venv/installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal -m "not slurm"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# After any change to the source. See docs/records.md.
code-ids: .venv/installed-dev
	$(BIN)/python scripts/update_code_ids.py $(ACCEPT)

# Pins what .venv holds. PyTorch chooses its own Triton and CUDA libraries.
constraints: .venv/installed-dev
	$(BIN)/python -m pip freeze --exclude-editable \
	  | grep -v -E '^(triton|nvidia|cuda)' | sed 's/+cpu$$//' > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) --editable .
	touch $@

# mamba-ssm comes without its CUDA kernel: the tests need only its reference scan.
.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	MAMBA_SKIP_CUDA_BUILD=TRUE MAMBA_FORCE_BUILD=TRUE $(PIP) --no-deps --no-build-isolation mamba-ssm
	touch $@

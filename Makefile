PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# A file's tests share its cluster. They wait much, so there are more workers than cores.
# tests/conftest.py sets the order.
PYTEST = $(BIN)/pytest -n 6 --dist loadfile --no-loadscope-reorder
# The tests start Python some hundred times.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-extended test-all test-quick test-upgrades test-pod lint bench install pins

demo: install
	$(BIN)/kube-discovery-proxy demo $(ARGS)

test: install
	$(PYTEST) -m "not extended" $(ARGS)

test-extended: install
	$(PYTEST) -m extended $(ARGS)

test-all: install
	$(PYTEST) $(ARGS)

test-quick: install
	$(BIN)/pytest -n 3 -m "not slow" $(ARGS)

# Compares `plan --crds` with a real apiserver. It takes about 12 minutes.
CASES ?= 3000
SEED ?= $(shell date +%s)
test-upgrades: install
	$(BIN)/python -m tests.upgrades $(CASES) $(SEED)

# Needs root, and the programs that CONTRIBUTING.md names.
test-pod: install
	$(BIN)/pytest tests/pod $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python tools/plain_code.py proxy tools deploy
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m tests.benchmark $(ARGS)

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	@touch $@

# After a change to the dependencies in pyproject.toml. Needs uv.
pins:
	uv export --quiet --no-header --no-annotate --no-emit-project --no-hashes --no-dev --output-file requirements.txt
	uv export --quiet --no-header --no-annotate --no-emit-project --no-hashes --all-extras --output-file requirements-dev.txt

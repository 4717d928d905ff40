PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
# As a wheel's install does; it takes a quarter off the start-up.
COMPILE := $(BIN)/python -m compileall -q rubyperf_analysis

# The tests start Python dozens of times, and pytest would compile its plugins anew each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-oldest lint lab bench

demo: .venv/.base
	$(BIN)/rubyperf explain data/production/pg-03/during

# A worker keeps to neighbouring tests, which share captures, until it has none left.
test: .venv/.dev
	$(BIN)/python -m pytest -n auto --dist worksteal

# The Python API on the lowest versions that pyproject.toml allows.
test-oldest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip install --quiet --python .venv/oldest --resolution lowest-direct --editable . 'pytest>=8' 'pytest-xdist>=3.6'
	.venv/oldest/bin/python -m pytest -n auto tests/api tests/charts/test_figures.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict rubyperf_analysis
	$(BIN)/lint-imports

# In a container the only user is root, whom Jupyter refuses by default.
lab: .venv/.lab
	$(BIN)/jupyter lab --ip=127.0.0.1 --allow-root notebooks

# make bench CAPTURES=folder measures real captures in place of generated ones.
bench: .venv/.bench
	$(BIN)/python benchmarks/speed.py $(if $(CAPTURES),--captures $(CAPTURES))

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rubyperf needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	@$(COMPILE)
	@touch $@

.venv/.dev .venv/.lab .venv/.bench: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[$*]'
	@$(COMPILE)
	@touch $@

# Each target sets up what it needs in .venv, given only Python 3.11+ and make.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-oldest lint vignettes site

demo: .venv/runtime
	$(BIN)/python vignettes/demo.py

test: .venv/development
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-slow: .venv/development
	$(BIN)/python -m pytest -m slow

test-oldest:
	$(PYTHON) -m venv build/oldest
	sed -n 's/^    "\([a-z]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > build/oldest/pins.txt
	build/oldest/bin/python -m pip install --quiet --constraint build/oldest/pins.txt --editable ".[dev]"
	build/oldest/bin/python -m pytest

lint: .venv/development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

vignettes: .venv/development
	$(BIN)/python vignettes/render.py

site: .venv/development
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/runtime: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/development: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/runtime

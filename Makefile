PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench kernels

run: .venv/.installed
	$(BIN)/otgnet run demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed-bench
	$(BIN)/python -m experiments.bench $(ARGS)

# In an environment of its own: without a GPU, the CUDA plugin makes JAX complain at every start.
kernels: .venv/kernels/.installed
	.venv/kernels/bin/python -m experiments.bench kernels

.venv/kernels/.installed: pyproject.toml
	$(PYTHON) -m venv .venv/kernels
	.venv/kernels/bin/pip install --quiet --editable ".[kernels]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@

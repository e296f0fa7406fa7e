PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo quick test lint docs gpu

demo: .venv/ready
	$(BIN)/photoncraft demo

quick: .venv/ready-dev
	$(BIN)/pytest -m "not slow"

test: .venv/ready-dev
	$(BIN)/pytest

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/ready-dev
	$(BIN)/mkdocs build --strict

# Runs in the Python that you have, which needs no napari: see docs/install.md.
gpu:
	export PYTHONPATH=src; status=0; \
	$(PYTHON) -m pytest --durations=5 tests/gpu/test_on_a_gpu.py || status=1; \
	$(PYTHON) benchmarks/gpu.py || status=1; \
	exit $$status

.venv/ready: pyproject.toml constraints.txt napari.yaml
	sh scripts/system-packages.sh
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[all]"
	touch $@

.venv/ready-dev: .venv/ready
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test quick-test cluster-test lint

install: .venv/.installed

demo: install
	$(BIN)/chs train --config=demo
	$(BIN)/python -m tfds_builders.generated_crowds runs/demo/crowd.png
	$(BIN)/chs predict runs/demo/crowd.png --model=runs/demo --heatmaps=runs/demo --json

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

cluster-test: .venv/.installed-dev
	tests/cluster/isolated $(BIN)/pytest -n 2 --dist worksteal tests/cluster

quick-test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow"

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Compiling every installed file ahead of time would take longer than the demo.
.venv/.installed: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

.venv/.installed-dev: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/pip install --quiet --no-compile --editable '.[dev,heic,onnx,serve,video]'
	touch $@ .venv/.installed

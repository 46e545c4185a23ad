PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install demo test lint docs

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: install
	$(BIN)/train configs/penguins.yaml --out runs/demo --overwrite
	$(BIN)/trainer predict runs/demo/best.model data/penguins.csv --keep species -o runs/demo/predictions.csv
	head -n 4 runs/demo/predictions.csv

test: $(VENV)/installed-test
	PYTHONDONTWRITEBYTECODE= $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: install
	$(BIN)/python -m trainer.config.generator
	$(BIN)/trainer schema --format markdown > docs/config.md
	$(BIN)/python -m tests.model.layout

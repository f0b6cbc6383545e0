PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test

demo: .venv/.base
	$(eval RUN := demo-$(shell date +%Y%m%d-%H%M%S))
	$(BIN)/rollyard eval crafter --policy scripted --count 20 --run-id $(RUN)
	$(BIN)/rollyard export $(RUN) --format gif --out demo.gif

test: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.venv/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) --upgrade "pip>=25.1"
	$(PIP) --editable .
	touch $@

.venv/.dev: .venv/.base
	$(PIP) --editable ".[llm,parquet]" --group dev
	touch $@

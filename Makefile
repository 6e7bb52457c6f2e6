PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs benchmarks

demo: .venv/installed
	$(BIN)/optimize demo

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/generate.py

# DATA is a folder of public sets: see docs/benchmarks.md. Without it, only the simulated parts run.
benchmarks: .venv/installed
	$(BIN)/pip install -q -c constraints.txt --group benchmarks
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[local]" --group dev
	touch $@

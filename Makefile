PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test slow bench

demo: .venv/installed-gym
	@$(BIN)/python examples/quickstart.py

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2 --dist worksteal

slow: .venv/installed-dev
	$(BIN)/pytest -q -n 2 -m slow

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks

.venv/installed-%: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

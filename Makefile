PYTHON ?= python3
BIN := .venv/bin

# gymnax would hold Gymnasium back, and flax would bring Orbax and TensorStore, which gymnax does not
# use. The extra `for-gymnax` in setup.cfg has what these versions do import.
GYMNAX := --no-deps "gymnax>=1.1,<1.2" "flax<0.13"

# Strict mode fails on a broken link or anchor, and on a page that the navigation lacks.
BUILD_DOCS := NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

.PHONY: demo test docs slow bench bytecode

demo: .venv/installed-gym
	@$(BIN)/python examples/quickstart.py

test: .venv/installed-dev bytecode
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BUILD_DOCS)
	$(BIN)/pytest -q -n 2 --dist worksteal

docs: .venv/installed-docs
	$(BUILD_DOCS)

slow: .venv/installed-dev bytecode
	$(BIN)/pytest -q -n 2 --dist worksteal -m slow

bench: .venv/installed-bench bytecode
	$(BIN)/python -m benchmarks

# As an installed package has it. Under PYTHONDONTWRITEBYTECODE, each new process would compile netspec again.
bytecode:
	$(PYTHON) -m compileall -q netspec

.venv/installed-%: setup.cfg
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	$(if $(filter dev bench,$*),$(BIN)/pip install --quiet --disable-pip-version-check $(GYMNAX))
	touch $@

PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint verify-unit soak differential bench

demo: .venv/demo-installed
	$(BIN)/gitsync demo

test: .venv/dev-installed
	$(BIN)/python -m tests.support.tools
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

# No control plane: for the edit loop.
quick: .venv/dev-installed
	$(BIN)/pytest -n 2 tests/pure tests/offline --deselect tests/pure/test_guard_removal.py $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# systemd-analyze wants the program to exist, and only warns of a misspelt setting.
verify-unit: .venv/dev-installed
	sed 's|/opt/gitsync|$(CURDIR)/.venv|' config/gitsync.service > .venv/gitsync.service
	systemd-analyze verify .venv/gitsync.service 2> .venv/verify.log || { cat .venv/verify.log; exit 1; }
	! grep gitsync.service .venv/verify.log

soak: .venv/dev-installed
	$(BIN)/python -m tests.support.soak $(ARGS)

differential: .venv/dev-installed
	$(BIN)/python -m tests.support.differential $(ARGS)

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[sandbox]'
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

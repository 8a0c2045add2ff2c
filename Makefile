PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-extended test-pods test-tools quick lint verify-unit image unit soak differential bench bench-tiny

demo: .venv/demo-installed
	$(BIN)/gitsync demo

test: test-tools
	$(BIN)/pytest -n 4 --dist worksteal -m "not extended" $(ARGS)

# The rest: the long searches.
test-extended: test-tools
	$(BIN)/pytest -n 4 --dist worksteal -m extended $(ARGS)

# On a real kubelet, as root. The tests mostly wait for it, so many run at once.
test-pods: test-tools
	$(BIN)/python -m tests.support.real_node $(BIN)/pytest -n 8 --dist worksteal tests/pods $(ARGS)

test-tools: .venv/dev-installed
	$(BIN)/python -m tests.support.tools
	$(BIN)/python -m compileall -q gitsync tests # as pip does for all but an editable install

# No control plane: for the edit loop.
quick: .venv/dev-installed
	$(BIN)/pytest -n 2 tests/pure tests/offline -m "not extended" $(ARGS)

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

# These two need root and debootstrap; the first also buildah, the second systemd-nspawn.
image: .venv/dev-installed
	$(BIN)/pytest tests/system/test_image.py tests/system/test_in_a_pod.py $(ARGS)

unit: .venv/dev-installed
	$(BIN)/pytest tests/system/test_unit.py

soak: .venv/dev-installed
	$(BIN)/python -m tests.support.soak $(ARGS)

differential: .venv/dev-installed
	$(BIN)/python -m tests.support.differential $(ARGS)

bench: .venv/dev-installed
	$(BIN)/python -m benchmarks $(ARGS)

# Only to see that each benchmark still works. The demo's chart stands in for podinfo's.
bench-tiny: test-tools
	$(BIN)/python -m benchmarks --tiny --podinfo examples/demo/charts/web
	$(BIN)/python -m benchmarks --tiny --cpu

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[sandbox]'
	touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

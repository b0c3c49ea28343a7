PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal
CORE_TESTS := tests/frontend tests/ir tests/ops tests/passes tests/released tests/weights \
	tests/backends/onnx/test_onnx.py tests/backends/pytorch/test_optimize.py tests/cli/test_cli.py

.PHONY: demo quick test test-lowest lint docs vscode

demo: .venv/.installed
	$(BIN)/archspec check resnet18
	$(BIN)/archspec build resnet18 --export onnx --verify

quick: .venv/.installed-dev
	$(BIN)/python $(PYTEST) -m "not slow and not hub"

test: .venv/.installed-dev
	$(BIN)/python $(PYTEST)

# The core tests, on the lowest version of each dependency that pyproject.toml allows.
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/python $(PYTEST) -m "not hub" $(CORE_TESTS)

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed
	$(BIN)/python scripts/reference_docs.py

vscode:
	cd editors/vscode && npm install --no-audit --no-fund --no-package-lock && npm run package

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[draw,editor,train,zoo]" --group dev
	touch $@

.venv-lowest/.installed: pyproject.toml scripts/lowest_versions.py
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet --upgrade "pip>=25.1"
	.venv-lowest/bin/python -m pip install --quiet --no-compile --editable . --group core-tests \
		$$($(PYTHON) scripts/lowest_versions.py)
	touch $@

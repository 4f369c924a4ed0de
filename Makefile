PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test test-all lint docs bench bench-gpu

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@

demo: install
	$(BIN)/plasticine demo

PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

test: lint
	$(PYTEST) -m 'not slow'

test-all: lint docs
	$(PYTEST)

# mypy and import-linter do not follow setuptools' mapping of wrappers/ and agents/, so they read an installed copy.
lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lib build/typecheck
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target build/typecheck .
	cd build/typecheck && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml
	$(BIN)/mypy build/typecheck/plasticine_srl_envs

# A broken link is a warning, and so an error.
docs: install
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs --doctree-dir build/doctrees . build/docs

bench: install .venv-genesis/installed
	$(BIN)/python benchmarks/speed.py --genesis .venv-genesis/bin/python
	$(BIN)/python benchmarks/glue.py

bench-gpu: install
	$(BIN)/python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "torch finds no CUDA device.")'
	$(PYTEST) tests/test_cuda.py
	$(BIN)/python benchmarks/gpu.py

.venv-genesis/installed: | install
	$(PYTHON) -m venv .venv-genesis
	.venv-genesis/bin/python -m pip install genesis-world==1.4.5 "$$($(BIN)/python -m pip freeze | grep '^torch==' | cut -d+ -f1)"
	touch $@

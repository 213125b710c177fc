PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 5
PYTEST := -m pytest --dist loadgroup
QUICK := $(PYTEST) -n 2 -m "not slow"
OLDEST_PYTHON := $(shell sed -n 's/^requires-python = ">=\(.*\)"/\1/p' pyproject.toml)
# Raise this when the dependencies have wheels for the next release.
NEWEST_PYTHON := 3.15

# Without cached bytecode, each of the tests' hundreds of child processes compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

test integration quick oldest newest: export OPENBLAS_NUM_THREADS := 1

.PHONY: demo test integration quick oldest newest test-js lint bundle bench docs screenshots colab

demo: .venv/.lab
	$(BIN)/gpuwidget demo $(ARGS)

test: .venv/.test
	$(BIN)/python $(PYTEST) -n $(WORKERS) -m "not integration" $(ARGS)

integration: .venv/.dev
	$(BIN)/python $(PYTEST) -n $(WORKERS) -m integration $(ARGS)

quick: .venv/.test
	$(BIN)/python $(QUICK) $(ARGS)

oldest newest: %: build/%/.test
	build/$@/bin/python $(QUICK) $(ARGS)

test-js: js/node_modules
	cd js && npm test --silent

lint: .venv/.dev js/node_modules
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	cd js && npm run --silent check

bundle: js/node_modules
	cd js && npm run --silent build

bench: .venv/.dev .venv/.peers
	$(BIN)/python -m benchmarks $(ARGS)

docs: .venv/.docs
	$(BIN)/mkdocs build

screenshots: .venv/.dev
	$(BIN)/python -m docs.screenshots $(ARGS)

# An environment with Colab's releases, for one integration test.
colab:
	test -x build/colab/bin/pip || $(PYTHON) -m venv build/colab
	build/colab/bin/pip install --quiet --requirement tests/browser/colab-versions.txt --editable .

# A stamp for each of pyproject.toml's extras. Installing copies the sidebar, so a new bundle is installed again.
.venv/.%: pyproject.toml jupyter-data/share/jupyter/labextensions/gpuwidget/package.json
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# $(call conda_python,VERSION) makes the target's folder a new environment with that Python and uv.
conda_python = rm -rf $(@D) && micromamba create --quiet --yes --prefix $(abspath $(@D)) \
	--override-channels --channel conda-forge python=$(1) uv
UV_PIP = $(@D)/bin/uv pip --quiet
WHEELS = --python $(@D)/bin/python --only-binary :all:

# Resolving without the indirect dependencies keeps a new release of one from lifting a lower bound unnoticed.
build/oldest/.test: pyproject.toml
	$(call conda_python,$(OLDEST_PYTHON))
	$(UV_PIP) compile $(WHEELS) --resolution lowest-direct --no-deps --extra lab $< --output-file $(@D)/lowest.txt
	$(UV_PIP) install $(WHEELS) --constraints $(@D)/lowest.txt --editable '.[test]'
	touch $@

build/newest/.test: pyproject.toml Makefile
	$(call conda_python,$(NEWEST_PYTHON))
	$(UV_PIP) install $(WHEELS) --editable '.[test]'
	touch $@

js/node_modules: js/package-lock.json
	cd js && npm ci
	touch $@

PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 5
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest --dist loadgroup

# Without cached bytecode, each of the tests' hundreds of child processes compiles all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick test-js lint bundle bench docs screenshots colab

demo: .venv/.lab
	$(BIN)/gpuwidget demo $(ARGS)

test: .venv/.dev
	$(PYTEST) -n $(WORKERS) $(ARGS)

quick: .venv/.dev
	$(PYTEST) -n 2 -m "not slow" $(ARGS)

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

# An environment with Colab's releases, for one browser test.
colab:
	test -x build/colab/bin/pip || $(PYTHON) -m venv build/colab
	build/colab/bin/pip install --quiet --requirement tests/browser/colab-versions.txt --editable .

# A stamp for each of pyproject.toml's extras. Installing copies the sidebar, so a new bundle is installed again.
.venv/.%: pyproject.toml jupyter-data/share/jupyter/labextensions/gpuwidget/package.json
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

js/node_modules: js/package-lock.json
	cd js && npm ci
	touch $@

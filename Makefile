PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bundle bench screenshots

demo: .venv/.lab
	$(BIN)/gpuwidget demo --folder examples $(ARGS)

test: .venv/.dev
	$(BIN)/python -m pytest $(ARGS)

lint: .venv/.dev js/node_modules
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	cd js && npm run --silent check

bundle: js/node_modules
	cd js && npm run --silent build

bench: .venv/.dev .venv/.peers
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: .venv/.dev
	$(BIN)/python -m docs.screenshots $(ARGS)

# A stamp for each of pyproject.toml's extras.
.venv/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

js/node_modules: js/package-lock.json
	cd js && npm ci
	touch $@

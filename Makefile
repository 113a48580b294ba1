PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
BIN2 := $(BIN:.venv/%=.venv-mcp2/%)
# Where PYTHONDONTWRITEBYTECODE is set, each process that a test starts would compile every edited file again.
COMPILE := $(BIN)/python -m compileall -q src servers
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal
TASK ?= What is 201 * 419?
PICK_MODEL := import tooldeck; from tooldeck.models.providers import is_configured; \
	tooldeck.load_dotenv(); print("" if is_configured() else "--model=local")

.PHONY: setup demo test test-core test-mcp2 test-live lint

setup: .venv/ready

.venv/ready: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable ".[all,dev]"
	$(COMPILE)
	touch $@

# Without the `rag` extra to hold it back, this one also has the openai that a fresh install gets.
.venv-mcp2/ready: .venv/ready constraints-mcp2.txt
	test -d .venv-mcp2 || $(BIN)/uv venv --python $(BIN)/python .venv-mcp2
	$(BIN)/uv pip install --python $(BIN2)/python --compile-bytecode --constraint constraints-mcp2.txt \
		--editable ".[mcp2,web]" --group mcp2-tests
	touch $@

# Other people's servers, for the tests to drive. Without Node, those tests are skipped.
node_modules: package.json
	if command -v npm >/dev/null; then npm install --no-package-lock --no-audit --no-fund && touch $@; fi

demo: setup
	$(BIN)/tooldeck run "$(TASK)" $$($(BIN)/python -c '$(PICK_MODEL)')

test: setup node_modules
	$(COMPILE)
	$(PYTEST)

# Needs no Postgres, browser or Node.
test-core: setup
	$(COMPILE)
	$(PYTEST) @tests/core.txt

# The tests that meet the MCP SDK, again under mcp 2.
test-mcp2: .venv-mcp2/ready node_modules
	$(COMPILE)
	$(BIN2)/mypy --follow-imports=silent --cache-dir=.mypy_cache/mcp2 src/tooldeck/toolbox/sdk/v2.py
	$(BIN2)/pytest --numprocesses auto --dist worksteal @tests/mcp2.txt

test-live: setup
	$(BIN)/pytest -m live

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

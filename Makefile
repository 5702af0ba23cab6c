PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
WHEELHOUSE := .venv/wheelhouse/filled
MANY_DRAINS := tests/stack/test_many_drains.py
N8N_1X := 1.123.81

.PHONY: test test-unit test-long test-1x test-drains test-vm lint demo bench bench-cost

test: $(INSTALLED) $(WHEELHOUSE)
	tests/with-engine $(BIN)/pytest -m "not long" $(ARGS)

test-unit: $(INSTALLED)
	$(BIN)/pytest tests/unit -m "not long" $(ARGS)

test-long: $(INSTALLED) $(WHEELHOUSE)
	tests/with-engine $(BIN)/pytest -m long --ignore $(MANY_DRAINS) $(ARGS)
	$(MAKE) test-1x ARGS=

test-1x: $(INSTALLED)
	N8N_VERSION=$(N8N_1X) tests/with-engine $(BIN)/pytest tests/stack -m "core and not long" $(ARGS)

test-drains: $(INSTALLED)
	tests/with-engine $(BIN)/pytest $(MANY_DRAINS) $(ARGS)

# The first line leaves the migrated database in the cache, which under emulation takes long to make.
test-vm: $(INSTALLED)
	tests/with-engine $(BIN)/pytest tests/stack/test_harness.py -m core
	tests/lab/vm

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(INSTALLED)
	tests/with-engine $(BIN)/python -m tests.demo $(ARGS)

bench: $(INSTALLED)
	tests/with-engine $(BIN)/python -m tests.bench $(ARGS)

bench-cost: $(INSTALLED)
	tests/with-engine $(BIN)/python -m tests.bench.cost $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

$(INSTALLED): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[dev]"
	touch $@

# The lab has no network, so what the install tests need is fetched beforehand.
# Our own wheel is dropped: those tests must build it from today's source.
$(WHEELHOUSE): pyproject.toml | $(BIN)/pip
	$(BIN)/pip wheel --quiet --disable-pip-version-check --wheel-dir $(@D) . hatchling
	rm $(@D)/n8n_scaler-*.whl
	touch $@

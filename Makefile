PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
WHEELHOUSE := .venv/wheelhouse/filled

.PHONY: test test-unit test-long lint demo bench bench-cost

test: $(INSTALLED) $(WHEELHOUSE)
	tests/with-engine $(BIN)/pytest -m "not long" $(ARGS)

test-unit: $(INSTALLED)
	$(BIN)/pytest tests/unit -m "not long" $(ARGS)

test-long: $(INSTALLED) $(WHEELHOUSE)
	tests/with-engine $(BIN)/pytest -m long $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: $(INSTALLED)
	tests/with-engine $(BIN)/python -m tests.demo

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
# redis needs async-timeout on the Python 3.11.2 of the lab's systemd image.
$(WHEELHOUSE): pyproject.toml | $(BIN)/pip
	$(BIN)/pip wheel --quiet --disable-pip-version-check --wheel-dir $(@D) . hatchling async-timeout
	rm $(@D)/n8n_scaler-*.whl
	touch $@

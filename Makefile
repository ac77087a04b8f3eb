PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: peers demo test lint parity emulators clusters cycles

demo: $(VENV)/has-demo
	$(BIN)/headrace run examples/digits.py

# The comparisons with real TensorFlow are skipped until `make parity` has installed it.
test: $(VENV)/has-test
	$(BIN)/pytest -q -n auto

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

parity: $(VENV)/has-parity

# Cloud clients and Ray look for credentials on the network, so these tests get only loopback.
ISOLATED = unshare --net --map-root-user sh -c 'ip link set lo up && exec "$$@"' isolated

emulators: $(VENV)/has-test $(VENV)/has-emulators
	$(ISOLATED) $(BIN)/pytest -q tests/io/test_filesystem.py -m emulated

clusters: $(VENV)/has-test $(VENV)/has-ray $(VENV)/has-mpi
	$(ISOLATED) $(BIN)/pytest -q tests/cluster tests/capi -m cluster

# A million create, run and delete cycles through the C API.
cycles: $(VENV)/has-test
	HEADRACE_CYCLES=1000000 $(BIN)/pytest -q tests/capi/test_memory.py

# DLPack with JAX, in an environment of its own, since TensorFlow and Keras load JAX if they find it.
peers: $(VENV)/has-test
	$(PYTHON) -m venv $(VENV)/peers
	$(VENV)/peers/bin/pip install --quiet --disable-pip-version-check jax
	PEER_PYTHON=$(VENV)/peers/bin/python $(BIN)/pytest -q tests/devices/test_dlpack.py -k peers

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable ".[$*]"
	$(BIN)/python -m compileall -q src
	touch $@

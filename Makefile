PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --editable
RAY_CLUSTERS := tests/batch/test_ray.py::test_on_real_clusters

# Many container images set this variable. Every process that a test starts would then compile
# its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench bench-agentdojo demo docs lint picture report setup clean
.PHONY: test test-slow test-thorough test-other-user test-platforms test-kernels
.PHONY: test-harbor test-newest-python test-old-bubblewrap test-ray test-standalone-python test-windows

demo: setup
	@$(BIN)/fumehood demo

test: .venv/dev setup
	$(BIN)/pytest -n auto --only quick

test-slow: .venv/dev setup
	$(BIN)/pytest -n auto --only slow -m "not thorough" --deselect $(RAY_CLUSTERS)

test-thorough: .venv/dev setup
	$(BIN)/pytest -n auto --only slow -m thorough

test-other-user: .venv/dev setup
	sh scripts/$@.sh

test-platforms: test-newest-python test-standalone-python test-old-bubblewrap test-windows test-ray \
	test-harbor

# Harbor needs Python 3.12 or later.
test-harbor: .venv/dev setup
	TEST_PACKAGES="harbor hypothesis pytest pytest-xdist" \
		sh scripts/test-other-python.sh 3.12 tests/adapters/on_harbor.py

test-ray: .venv/dev setup
	$(BIN)/pytest $(RAY_CLUSTERS)

test-newest-python test-standalone-python: test-%-python: .venv/dev setup
	sh scripts/test-other-python.sh $* --only quick

test-old-bubblewrap: .venv/dev setup
	sh scripts/$@.sh

test-kernels test-windows: .venv/dev
	sh scripts/$@.sh

# For a machine that the project has not met. The report is written even if a test fails.
report: .venv/dev setup
	-$(BIN)/pytest -n auto tests/conformance >conformance.txt
	-$(BIN)/fumehood doctor --json >doctor-$$(uname -s)-$$(uname -m).json
	@tail -n 1 conformance.txt
	$(BIN)/fumehood compare doctor-$$(uname -s)-$$(uname -m).json

bench: setup
	$(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/repository.py
	$(BIN)/python benchmarks/builds.py
	$(BIN)/python benchmarks/idle.py
	$(BIN)/python benchmarks/growth.py
	$(BIN)/python benchmarks/batch.py

bench-agentdojo: .venv/agentdojo/installed setup
	.venv/agentdojo/bin/python benchmarks/injections.py

# AgentDojo brings many providers' libraries, so it gets an environment of its own.
.venv/agentdojo/installed: .venv/installed
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check agentdojo==0.1.35 --editable .
	touch $@

docs: .venv/dev
	$(BIN)/python scripts/api_reference.py

picture: .venv/dev setup
	$(BIN)/python scripts/summary_picture.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.venv/types $(BIN)/lint-imports --no-cache

setup: .venv/installed
	@sh scripts/system-packages.sh
	@# A child cannot write Python's cache, and would compile its modules on every call.
	@$(BIN)/python -m compileall -q -x labs/material \
		__init__.py adapters audit cli executor labs language profiles workspace

.venv/installed: pyproject.toml
	@sh scripts/system-packages.sh $(PYTHON)
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

# Apart, so that the demo does not wait for the adapters' libraries.
.venv/dev: .venv/installed
	$(INSTALL) '.[dev]'
	@# The folders install as fumehood.<folder>; this link shows them so to mypy and editors.
	mkdir -p .venv/types && ln -sfn ../.. .venv/types/fumehood
	touch $@

clean:
	rm -rf .venv build dist *.egg-info .hypothesis .mypy_cache .pytest_cache .ruff_cache

BIN := .venv/bin
# An installed uv, or else a copy from PyPI inside the checkout. uv finds or fetches the Python in .python-version.
UV := $(if $(shell uv --version 2>/dev/null),uv,.uv/bin/uv)
PYTHON ?= $(shell cat .python-version)
COMPILE := $(UV) pip compile setup.cfg --quiet --universal --python-version $(shell cat .python-version) \
  --no-annotate --custom-compile-command "make lock"
PYTEST := $(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo reproduce figures test test-quick coverage lint benchmark lock uv

demo: .venv/.runtime
	$(BIN)/qos-reproduce --data simulated --preset quick $(ARGS)

reproduce: .venv/.runtime
	$(BIN)/qos-reproduce $(ARGS)

figures: .venv/.runtime
	$(BIN)/qos-reproduce --redraw figures --out results/figures $(ARGS)

test: .venv/.development
	$(PYTEST) $(ARGS)

test-quick: .venv/.development
	$(PYTEST) -m "not slow" $(ARGS)

coverage: .venv/.development
	$(PYTEST) --cov --cov-report=term:skip-covered --cov-report=html $(ARGS)

lint: .venv/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/.runtime
	$(UV) pip install --quiet --python .venv --constraint requirements.txt --editable ".[benchmark]"
	$(BIN)/python -m benchmarks $(ARGS)

lock: uv
	$(COMPILE) --upgrade --extra dev --extra jax --extra dask --output-file requirements-dev.txt
	$(COMPILE) --upgrade --constraint requirements-dev.txt --output-file requirements.txt

uv: $(filter .uv/%,$(UV))

# Run from the root directory, where a version manager does not see .python-version. The second command is for a
# Python without pip.
.uv/bin/uv:
	target="$$PWD/.uv" && cd / && { python3 -m pip install --quiet --upgrade --target "$$target" uv || \
	  { python3 -m venv "$$target" && "$$target/bin/python" -m pip install --quiet uv; }; }

.venv/.python: .python-version | uv
	$(UV) venv --quiet --clear --python $(PYTHON) .venv
	touch $@

# uv compiles no editable package. Under PYTHONDONTWRITEBYTECODE, each process would then spend 0.3 s on ours.
.venv/.runtime: requirements.txt setup.cfg .venv/.python | uv
	$(UV) pip install --quiet --compile-bytecode --python .venv --requirement requirements.txt --editable .
	$(BIN)/python -m compileall -q efm_keras experiments gcf_keras qos_keras
	touch $@

.venv/.development: requirements-dev.txt .venv/.runtime | uv
	$(UV) pip install --quiet --compile-bytecode --python .venv --requirement requirements-dev.txt
	touch $@

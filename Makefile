PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

export MLFLOW_DISABLE_TELEMETRY := true
export KEDRO_DISABLE_TELEMETRY := true

# Test files run side by side, so each process keeps to one thread.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: install run test test-slow lint viz mlflow

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

run: install  # make run ARGS="--pipelines analysis"
	$(BIN)/kedro run $(ARGS)

test: install
	$(PYTEST) -m "not slow" $(ARGS)

test-slow: install
	$(PYTEST) -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# `kedro viz run` would first ask PyPI for a newer version; this starts the same server without.
viz: install
	@echo "Kedro-Viz will be at http://127.0.0.1:4141"
	$(BIN)/python -c "from kedro_viz.server import run_server; run_server('127.0.0.1', 4141)"

mlflow: install
	$(BIN)/mlflow server --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port 5000 \
		--workers 1 --no-serve-artifacts --default-artifact-root mlartifacts

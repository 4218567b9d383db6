PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed

export MLFLOW_DISABLE_TELEMETRY := true
export KEDRO_DISABLE_TELEMETRY := true

# Test files run side by side, so each process keeps to one thread.
PYTEST := OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

.PHONY: install run test test-slow test-installs lint viz mlflow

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

test-installs: install  # make test-installs ONLY="lowest scanpy"
	.ci/installs $(ONLY)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

viz: install  # make viz ARGS="--port 4142"
	$(BIN)/python -W ignore:ORJSONResponse -m latentiv.project.viz $(ARGS)

# Without an address for it, MLflow does not fetch its catalog of language models.
mlflow: install  # make mlflow ARGS="--port 5001"
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false MLFLOW_MODEL_CATALOG_URI= \
	$(BIN)/mlflow server --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port 5000 \
		--workers 1 --no-serve-artifacts --default-artifact-root mlartifacts $(ARGS)

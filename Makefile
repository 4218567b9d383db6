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

# A snapshot of the latest run. The live server, `kedro viz run`, asks PyPI for newer versions.
viz: install
	$(BIN)/kedro viz build --include-previews
	$(BIN)/python -m http.server 4141 --bind 127.0.0.1 --directory build

mlflow: install
	MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false \
	$(BIN)/mlflow server --backend-store-uri sqlite:///mlflow.db --host 127.0.0.1 --port 5000 \
		--workers 1 --no-serve-artifacts --default-artifact-root mlartifacts

"""Fixtures that several packages' tests share: a small study, and ways to run the project."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from latentiv import LatentIV
from latentiv.cli import cli
from latentiv.project.runs import run_pipeline

# A background job ignores Ctrl-C, and the processes that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@dataclass(frozen=True)
class Study:
    """Two confounded latents seen through five features, with y = 2 z0 - z1 + noise."""

    X: pd.DataFrame
    y: pd.Series
    A: pd.DataFrame
    z: np.ndarray

    def take(self, rows):
        return Study(self.X.iloc[rows], self.y.iloc[rows], self.A.iloc[rows], self.z[rows])

    def but(self, **changes):
        return replace(self, **changes)

    def fit(self, model, **inputs):
        return model.fit(self.X, self.y, instruments=self.A, **inputs)


def draw(rows=400, seed=0):
    """Under do(A), the outcome's mean is 2 dose - heat + 0.5 light."""
    rng = np.random.default_rng(seed)
    index = pd.Index([f"row{number}" for number in range(rows)], name="id")
    a = rng.uniform(-2, 2, (rows, 3))
    v = rng.normal(size=(rows, 2))
    z = a @ [[1, 0], [0, 1], [0.5, 0.5]] + v
    mixing = [[1, 0, 1, -1, 0.5], [0, 1, 1, 0.5, -2]]
    x = z @ mixing + 0.02 * rng.normal(size=(rows, 5))
    y = z @ [2, -1] - 1.5 * v[:, 0] + 0.3 * rng.normal(size=rows)
    return Study(
        pd.DataFrame(x, index, ["ph", "salt", "sugar", "acid", "fat"]),
        pd.Series(y, index, name="growth"),
        pd.DataFrame(a, index, ["dose", "heat", "light"]),
        z,
    )


@pytest.fixture(name="draw", scope="session")
def draw_fixture():
    return draw


@pytest.fixture
def study():
    return draw()


@pytest.fixture(scope="session")
def linear():
    """Makes the quickest model, with any further settings."""
    return partial(LatentIV, latent_dim=2, encoder="linear", second_stage="linear")


@pytest.fixture(params=["linear", pytest.param("auto", marks=pytest.mark.slow)])
def make(request, linear):
    """Like `linear`, for behaviour that the default methods must show as well."""
    return partial(linear, encoder=request.param, second_stage=request.param, effort="quick")


@pytest.fixture(scope="session")
def fitted(linear):
    return draw().fit(linear())


@pytest.fixture
def rng():
    return np.random.default_rng(0)


CHECKOUT = Path(__file__).parents[1]
LINEAR = {"encoder": "linear", "second_stage": "linear", "latent_dim": 2}
ROLES = ["--instruments", "a,b,c", "--features", "x*", "--outcome", "y"]
QUICK = ["--encoder", "linear", "--second-stage", "linear", "--latent-dim", "2"]


def trial(rows=400, seed=0):
    """Two latents moved by three instruments, one of whole numbers; their effects are 2 and -1."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"a": rng.normal(size=rows), "b": rng.normal(size=rows), "c": rng.integers(0, 4, rows)}
    )
    v = rng.normal(size=(rows, 2))
    z = table.to_numpy() @ np.array([[2, 0], [0, 2], [0.5, 0.5]]) + v
    x = z @ np.array([[1, 0.5, -1, 0.2], [0.3, -1, 1, 2]]) + 0.01 * rng.normal(size=(rows, 4))
    table[["x1", "x2", "x3", "x4"]] = x
    return table.assign(y=z @ [2, -1] + 3 * v[:, 0] + 0.1 * rng.normal(size=rows))


@pytest.fixture(autouse=True, scope="module")
def _no_outside_tracking():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        yield


@pytest.fixture(scope="session")
def make_trial():
    return trial


@pytest.fixture(scope="session")
def trial_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("trial") / "trial.csv"
    trial().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def fit_arguments(trial_file):
    """The arguments of a quick `latentiv fit`; later options override earlier ones."""

    def arguments(out, *more, file=trial_file, roles=ROLES):
        return [str(part) for part in ["fit", file, *roles, *QUICK, "--out", out, *more]]

    return arguments


@pytest.fixture(scope="session")
def invoke():
    """Runs the command line in this process, where anything but a clean exit is an error."""
    return lambda *parts: CliRunner().invoke(cli, list(map(str, parts)), catch_exceptions=False)


@pytest.fixture(scope="session")
def script():
    """The path of a console script of this environment."""
    return lambda name: str(Path(sys.executable).with_name(name))


@pytest.fixture(scope="session")
def simulated():
    """Runs pipelines on a small world, with any block of parameters changed."""

    def run(names, folder, **changes):
        blocks = {
            "simulation": {"preset": "linear", "rows": 400, "test_rows": 200},
            "model": LINEAR,
            "tracking": {"enabled": False},
            "table": {},
        }
        return run_pipeline(names, folder, {k: v | changes.get(k, {}) for k, v in blocks.items()})

    return run


@pytest.fixture(scope="session")
def copy_checkout():
    """Copies the project's own files, as a clone has them, into a git repository."""

    def copy(folder):
        for name in ("src", "conf/base"):
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(CHECKOUT / name, folder / name, ignore=ignored)
        (folder / "conf/local").mkdir()
        for name in ("pyproject.toml", "README.md", ".gitignore", ".telemetry"):
            shutil.copy(CHECKOUT / name, folder)
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Copy"]):
            subprocess.run(["git", *command], cwd=folder, check=True)
        return folder

    return copy


@pytest.fixture(scope="session")
def mlflow_runs():
    """The client of a folder's store, and its runs, oldest first."""

    def runs(folder):
        from latentiv.tracking.store import open_store

        store = open_store(folder)
        found = store.client.search_runs([store.experiment_id], order_by=["start_time ASC"])
        return store.client, list(found)

    return runs


@pytest.fixture
def start():
    """Starts processes, each in a group of its own, and ends them with the test."""
    started = []

    def popen(*command, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
        started.append(subprocess.Popen(list(map(str, command)), start_new_session=True, **options))
        return started[-1]

    yield popen
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.wait()


def unused_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def free_port():
    """A loopback port on which nothing listens."""
    return unused_port()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """MinIO on loopback, as the options that s3fs takes and `credentials.yml` would hold."""
    program = shutil.which("minio", path=Path(sys.executable).parent) or shutil.which("minio")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the minio server on PATH")
    folder, port = tmp_path_factory.mktemp("minio"), unused_port()
    key, secret = "test-key-id", "test-secret-key"
    settings = {"ROOT_USER": key, "ROOT_PASSWORD": secret, "UPDATE": "off", "BROWSER": "off"}
    server = subprocess.Popen(
        [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"],
        env={"HOME": str(folder), "MINIO_CALLHOME_ENABLE": "off"}
        | {f"MINIO_{name}": value for name, value in settings.items()},
        stdout=subprocess.DEVNULL,
    )
    try:
        for _ in range(300):
            with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/minio/health/cluster"):
                break
            time.sleep(0.1)
        yield {"key": key, "secret": secret, "endpoint_url": f"http://127.0.0.1:{port}"}
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """A new, empty bucket as a `UPath`. Its `str` opens here and in any process started from here,
    since the environment then holds the server's address and keys."""
    from s3fs import S3FileSystem
    from upath import UPath

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server["endpoint_url"])
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", s3_server["key"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", s3_server["secret"])
    S3FileSystem.clear_instance_cache()  # each keeps the environment that it first saw
    place = UPath(f"s3://test-{secrets.token_hex(4)}", use_listings_cache=False, **s3_server)
    place.fs.mkdir(place.path)
    return place

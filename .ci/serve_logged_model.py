"""Logs a model of a table and one of images, and serves each from its own requirements alone."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from latentiv.project.runs import run_pipeline
from latentiv.tracking.store import open_store


def served(model: Path, environment: Path, body: dict) -> pd.DataFrame:
    uv = sys.argv[1]
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, environment], check=True)
    install = [uv, "pip", "install", "-q", "--python", environment]
    subprocess.run([*install, "-r", model / "requirements.txt"], check=True)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    server = subprocess.Popen(
        [
            *(environment / "bin/mlflow", "models", "serve", "-m", model),
            *("--env-manager", "local", "--host", "127.0.0.1", "--port", str(port)),
        ],
        env=os.environ | {"PATH": f"{environment}/bin:{os.environ['PATH']}", "PYTHONPATH": ""},
        start_new_session=True,
    )
    try:
        for _ in range(240):
            assert server.poll() is None, "the server ended"
            try:
                reply = requests.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=60)
                break
            except requests.ConnectionError:
                time.sleep(0.5)
        assert reply.ok, reply.text
        return pd.DataFrame(reply.json()["predictions"])
    finally:
        os.killpg(server.pid, 9)


for preset, latents in ("infoiv", "auto"), ("sprites", 3):
    folder = Path(preset).resolve()
    world = {"preset": preset, "rows": 500, "test_rows": 100}
    settings = {"latent_dim": latents, "effort": "quick"}
    run = run_pipeline("__default__", folder, {"simulation": world, "model": settings})
    store = open_store(folder)
    (logged,) = store.client.search_logged_models([store.experiment_id])
    fitted, x = run.load("model"), run.load("sample").x[:3]
    names = fitted.schema_.features.names
    columns = dict(zip(names, x.T.tolist(), strict=True)) if names else {"image": x.tolist()}
    files = Path(logged.artifact_location.removeprefix("file://"))
    answer = served(files, folder / "environment", {"inputs": columns})
    np.testing.assert_allclose(answer, fitted.estimate(x), rtol=1e-4)

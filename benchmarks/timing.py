"""What the speed benchmarks share: clocks, peak memory, fresh processes and the table."""

import json
import os
import platform
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PROJECT = Path(__file__).resolve().parents[1]
SCRIPTS = Path(sys.executable).parent
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
MACHINE = f"{os.cpu_count()} cores ({platform.machine()}), {MEMORY / 1e9:.0f} GB"


class Figures(dict[str, float]):
    def timed[T](self, name: str, call: Callable[[], T]) -> T:
        start = time.perf_counter()
        result = call()
        self[name] = time.perf_counter() - start
        return result


def copy_project(folder: Path, parameters: dict[str, Any]) -> Path:
    """A copy of the project's configuration, so that the checkout gains no data or runs."""
    project = folder / "project"
    shutil.copytree(PROJECT / "conf/base", project / "conf/base")
    for name in ("pyproject.toml", ".telemetry", "conf/logging.yml"):
        if (PROJECT / name).exists():
            shutil.copy(PROJECT / name, project / name)
    (project / "src").mkdir()
    (project / "conf/local").mkdir()
    (project / "conf/local/parameters.yml").write_text(json.dumps(parameters))
    return project


def time_command(
    name: str, command: Sequence[Any], folder: Path, memory: bool = False
) -> dict[str, float]:
    log = folder / "log.txt"
    quiet = os.environ | {"MLFLOW_DISABLE_TELEMETRY": "true", "KEDRO_DISABLE_TELEMETRY": "true"}
    quiet.pop("MLFLOW_TRACKING_URI", None)
    start = time.perf_counter()
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=folder, env=quiet, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{name} failed:\n{log.read_text()[-3000:]}")
    figures = {name: time.perf_counter() - start}
    return figures | ({f"peak of {name} (GB)": peak_gigabytes(usage)} if memory else {})


def peak_gigabytes(usage: Any = None) -> float:
    import resource

    peak = (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e9


def in_a_new_process(function: Callable[..., Any], *arguments: Any) -> dict[str, float]:
    """This process stays small, since a child's peak memory starts from its parent's."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def markdown(columns: dict[str, dict[str, float]]) -> str:
    names = dict.fromkeys(name for figures in columns.values() for name in figures)
    lines = [["Seconds, unless stated", *columns], ["---"] + ["---:"] * len(columns)]
    for name in names:
        cells = [f"{found[name]:.3g}" if name in found else "" for found in columns.values()]
        lines.append([name, *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

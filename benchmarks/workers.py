"""The throughput of a study on one Dask worker and on several.

    python benchmarks/workers.py --workers 1 2

Each cluster first runs a few small cells, so that imports are not counted. Logging to MLflow and
drawing the figures are. Run it on an otherwise idle machine.
"""

import argparse
import tempfile
import time
from pathlib import Path

from latentiv.project.cluster import connect
from latentiv.studies.declaration import Study, load_study
from latentiv.studies.runner import run_study


def cells_per_minute(study: Study, workers: int) -> float:
    methods = {"small": {"encoder": {"name": "mmr", "epochs": 1}, "second_stage": None}}
    warm_up = Study(name="warm-up", repetitions=3 * workers, world=study.world, methods=methods)
    with tempfile.TemporaryDirectory() as folder, connect(None, workers) as client:
        run_study(warm_up, Path(folder), client.scheduler.address)
        start = time.perf_counter()
        outcome = run_study(study, Path(folder), client.scheduler.address, skip=["default"])
        return 60 * outcome.ran / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--study", default="rep4ex-unmixing")
    parser.add_argument("--repetitions", type=int, default=1)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    study = load_study(arguments.study).model_copy(update={"repetitions": arguments.repetitions})
    rates = {workers: cells_per_minute(study, workers) for workers in arguments.workers}
    print("| Workers | Cells per minute | Gain |\n|---|---|---|")
    for workers, rate in rates.items():
        print(f"| {workers} | {rate:.1f} | {rate / rates[arguments.workers[0]]:.2f} |")


if __name__ == "__main__":
    main()

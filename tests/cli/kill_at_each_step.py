"""Runs `latentiv fit` again and again, killing each run one file operation later than the last.

After each kill it prints what the output folder holds, as a line of JSON. Runs are forked from
this process, so that the imports are paid for once.
"""

import hashlib
import json
import os
import signal
import sys
from itertools import count
from pathlib import Path

from latentiv import LatentIV
from latentiv.cli import cli

OPERATIONS = {"os.rename", "os.symlink", "os.remove", "shutil.copyfile"}
CATALOG_STRIDE = 5


def run(arguments, operations):
    """Whether a run ended before its given number of operations."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        return status == 0
    done, in_catalog = count(1), count(1)

    def kill_in_time(event, given):
        if event not in OPERATIONS:
            return
        # Every entry is saved by the same few steps, so a prime stride still meets each of them.
        if "/data/" in str(given[0]) and next(in_catalog) % CATALOG_STRIDE:
            return
        if next(done) == operations:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_in_time)
    os._exit(cli(arguments, standalone_mode=False) or 0)


def results(out):
    summary = json.loads((out / "summary.json").read_text())
    (report,) = out.glob(f"data/07_reporting/report.html/{summary['version']}/report.html")
    return {
        "model": LatentIV.load(out / "model").latent_dim_,
        "summary": summary["latent_dim"],
        "reports": [
            hashlib.sha256(path.read_bytes()).hexdigest() for path in (out / "report.html", report)
        ],
    }


def main(out, stride, arguments):
    cli([*arguments, "--latent-dim", "1"], standalone_mode=False)
    state, finished, operations = results(out), False, 0
    while not finished:
        operations += stride
        other = str(3 - state["model"])  # so that old and new results always differ
        finished = run([*arguments, "--latent-dim", other], operations)
        before, state = state, results(out)
        print(json.dumps(state | {"changed": state != before, "finished": finished}), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])

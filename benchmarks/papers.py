"""Run the papers' studies at full size, and rewrite the tables and figures of docs/papers.md.

    python benchmarks/papers.py                     # resumes, so only missing cells cost time
    python benchmarks/papers.py --redo default      # after a change to the default estimator
    python benchmarks/papers.py --collect           # run nothing: publish the cells at hand

Each study's part of the page lies between `<!-- NAME -->` and `<!-- end -->`.
"""

import argparse
import re
import shutil
from pathlib import Path

from latentiv.evaluation.measures import LABELS
from latentiv.studies.catalogue import declared_studies
from latentiv.studies.declaration import Study, load_study
from latentiv.studies.results import Results, as_text, tidy
from latentiv.studies.runner import STUDIES, publish, run_study

DOCS = Path(__file__).resolve().parents[1] / "docs"


def section(study: Study, folder: Path) -> str:
    """The study's figures, copied beside the page, and its tables."""
    cells = study.cells()
    done = Results(folder / STUDIES / "results").finished(cells)
    summary, files = publish(study, tidy(cells, done), folder / STUDIES / study.name)
    parts = []
    for path in (path for path in files if path.suffix == ".png"):
        copy = Path("figures", f"{study.name.split('-')[0]}-{path.name}")
        (DOCS / copy).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, DOCS / copy)
        parts.append(f"![{study.figures[path.stem].title}]({copy.as_posix()})")
    for measure, table in as_text(study, summary).items():
        rows = [[LABELS[measure], *table.columns], ["---"] * (1 + table.shape[1])]
        rows += [[label, *values] for label, values in table.iterrows()]
        lines = ("| " + " | ".join(text.replace("|", r"\|") for text in row) + " |" for row in rows)
        parts.append("\n".join(lines))
    finished = [done[cell.key] for cell in cells if cell.key in done]
    minutes = sum(result["cpu_seconds"] for result in finished) / 60
    refused = [cell.name for cell in cells if "refusal" in done.get(cell.key, ())]
    parts.append(
        f"{len(finished)} of {len(cells)} cells measured, in {minutes:.1f} CPU-minutes."
        + (f" Refused as not identified: {'; '.join(refused)}." if refused else "")
    )
    return "\n\n".join(parts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    papers = [name for name in declared_studies() if name.startswith(("infoiv", "rep4ex"))]
    parser.add_argument("studies", nargs="*", default=papers)
    parser.add_argument("--repetitions", type=int, default=5)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--redo", nargs="+", default=[], metavar="METHOD")
    parser.add_argument("--collect", action="store_true")
    parser.add_argument("--out", type=Path, default=Path(), help="as for `latentiv study`")
    arguments = parser.parse_args()
    for name in arguments.studies:
        study = load_study(name).model_copy(update={"repetitions": arguments.repetitions})
        if not arguments.collect:
            outcome = run_study(study, arguments.out, None, arguments.workers, redo=arguments.redo)
            for cell, failure in outcome.failures.items():
                print(f"{name}: {cell} failed: {failure.message}")
        new = section(study, arguments.out)
        page = DOCS / "papers.md"
        pattern = re.compile(rf"<!-- {name} -->.*?<!-- end -->", re.DOTALL)
        before, after = pattern.split(page.read_text("utf-8"))
        page.write_text(f"{before}<!-- {name} -->\n{new}\n<!-- end -->{after}", "utf-8")


if __name__ == "__main__":
    main()

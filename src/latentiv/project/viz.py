"""Kedro-Viz on the latest run's results and parameters: `python -m latentiv.project.viz`.

Left alone, Kedro-Viz shows the parameters in `conf/` beside each entry's newest version, whichever
runs made them, and calls a font service and PyPI.
"""

import logging
import re
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import HTMLResponse
from fastapi.staticfiles import StaticFiles
from kedro.io import DataCatalog
from kedro.io.core import is_parameter
from kedro_viz.api.rest.responses.version import get_static_version_response
from kedro_viz.api.rest.router import router
from kedro_viz.data_access import data_access_manager
from kedro_viz.integrations.kedro.data_loader import load_data
from kedro_viz.server import populate_data

from latentiv.datasets import AtomicDataset
from latentiv.datasets.lineage import Lineage
from latentiv.project.versions import entries

_HOST = "127.0.0.1"
_PAGES = Path(str(files("kedro_viz") / "html"))
_OUTSIDE_LINK = re.compile(r'<link\b[^>]*href="https?://[^>]*>')
_HEADERS = {
    "Cache-Control": "no-store",  # every run has the same addresses
    "Content-Security-Policy": "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:",
}
_UNUSED = "(none of the results shown depends on this)"


def show_latest_run(project: Path) -> None:
    """Fill Kedro-Viz's store anew from the project's catalog."""
    catalog, pipelines, extras = load_data(project, include_hooks=True)
    names = {name for pipeline in pipelines.values() for name in pipeline.datasets()}
    shown = _keep_one_lineage(entries(catalog, names))
    if shown.versions:
        _set_parameters(catalog, set(filter(is_parameter, names)), shown.settings)
    if shown.makers.get("sample") == "read_table":
        # The page opens on the default pipeline, and its Workflow tab knows no other.
        pipelines |= {"__default__": pipelines["analysis"], "simulation": pipelines["__default__"]}
    data_access_manager.reset_fields()
    populate_data(data_access_manager, catalog, pipelines, extras)


def _keep_one_lineage(found: dict[str, AtomicDataset[Any]]) -> Lineage:
    """Leave previews to the newest results and those that agree with them; give their lineage."""
    saved = [name for name, entry in found.items() if entry.exists()]
    shown = Lineage()
    for name in sorted(saved, key=lambda name: found[name].path.parent.name, reverse=True):
        if name not in shown.versions and not any(found[name].lineage().conflicts(shown)):
            shown |= found[name].lineage()
    for name, entry in found.items():
        if name in shown.versions:
            entry.pin(shown.versions[name], shown)
        else:
            entry.metadata["kedro-viz"] = entry.metadata.get("kedro-viz", {}) | {"preview": False}
    return shown


def _set_parameters(catalog: DataCatalog, names: set[str], settings: dict[str, Any]) -> None:
    logging.getLogger("kedro.io").setLevel(logging.ERROR)  # it warns of each one replaced
    for name in names:
        key = name.removeprefix("params:")
        block = {
            setting.removeprefix(f"{key}."): value
            for setting, value in settings.items()
            if setting.startswith(f"{key}.")
        }
        catalog[name] = settings.get(key, block or _UNUSED)


def create_app(project: Path) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[_HOST, "localhost"])

    @app.middleware("http")
    async def add_headers(
        request: Request, answer: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    @app.get("/workflow")
    async def page() -> HTMLResponse:
        show_latest_run(project)
        return HTMLResponse(_OUTSIDE_LINK.sub("", (_PAGES / "index.html").read_text("utf-8")))

    @app.post("/api/deploy", status_code=403)
    async def refuse_to_publish() -> dict[str, str]:
        return {"message": "Previews hold your data. To publish them, use `kedro viz deploy`."}

    app.get("/api/version")(get_static_version_response)
    app.include_router(router)  # after the routes that take the place of its own
    app.mount("/", StaticFiles(directory=_PAGES))
    return app


@click.command()
@click.option("--port", type=click.IntRange(1, 65535), default=4141, show_default=True)
def main(port: int) -> None:
    """Serve Kedro-Viz for the project in the working folder."""
    show_latest_run(Path.cwd())
    click.echo(f"Kedro-Viz is at http://{_HOST}:{port}. Reload it after a run; Ctrl-C ends it.")
    uvicorn.run(create_app(Path.cwd()), host=_HOST, port=port, log_level="warning")


if __name__ == "__main__":
    main()

"""The dashboard's own files. They hold nothing that is stored, so they need no key."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

from tailrace_service.errors import NotFoundError

_OWN = Path(__file__).parents[2] / "dashboard"
_PLOTLY = "plotly.min.js"
_NAMES = frozenset([_PLOTLY, *(file.name for file in _OWN.iterdir())])


_HEADERS = {
    # Plotly styles what it draws with inline rules. No style can load or send anything.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    # The browser asks each time, so that an upgrade never mixes old and new modules.
    "Cache-Control": "no-cache",
}

router = APIRouter(include_in_schema=False)
# Finding Plotly's package does not import it.
_files = StaticFiles(directory=_OWN, packages=[("plotly", "package_data")])


@router.get("/")
async def home(request: Request) -> Response:
    return await dashboard_file("index.html", request)


@router.get("/dashboard/{name}")
async def dashboard_file(name: str, request: Request) -> Response:
    if name not in _NAMES:
        raise NotFoundError("no such file")
    response = await _files.get_response(name, request.scope)
    response.headers.update(_HEADERS)
    return response

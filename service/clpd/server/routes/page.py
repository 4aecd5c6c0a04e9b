"""The web page: camera states, event history, and a tool for trying images."""

from pathlib import Path

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

_DIRECTORY = Path(__file__).resolve().parent.parent / "page"
_CONTENT_SECURITY_POLICY = "default-src 'self'; img-src 'self' blob: data:; frame-ancestors 'none'"
# Without it, a browser may combine cached scripts of one version with the page of the next.
_REVALIDATE = {"cache-control": "no-cache"}

router = APIRouter(include_in_schema=False)


class PageAssets(StaticFiles):
    """The page's scripts, style sheet and sample image."""

    def __init__(self) -> None:
        super().__init__(directory=_DIRECTORY)

    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_REVALIDATE)
        return response


@router.get("/")
async def get_page() -> FileResponse:
    """Return the page's HTML."""
    headers = {"content-security-policy": _CONTENT_SECURITY_POLICY, **_REVALIDATE}
    return FileResponse(_DIRECTORY / "index.html", headers=headers)

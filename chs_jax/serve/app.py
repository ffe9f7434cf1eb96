"""The routes of `chs serve`."""

import importlib.metadata
from pathlib import Path
from typing import Annotated, Any

import pydantic
from fastapi import FastAPI, Query, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from chs_jax.predict.answers import count_regions, json_fields
from chs_jax.serve.guards import OwnNames, SameSiteOnly
from chs_jax.serve.page_routes import page_routes
from chs_jax.serve.service import MAX_REQUESTS, Service
from chs_jax.serve.uploads import MAX_BYTES, read_upload
from tfds_builders.common.errors import InputError
from tfds_builders.images import MAX_PIXELS, TooLargeError

_PAGE = Path(__file__).parent / "page"
_LIMITS = f"{MAX_BYTES // 10**6} MB or {MAX_PIXELS // 10**6} megapixels"
_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["image"], "properties": {"image": _FILE, "regions": {"type": "string"}}}
_BODY = {"required": True, "content": {"image/*": {"schema": _FILE}, "multipart/form-data": {"schema": _FORM}}}
_REFUSALS = {
    400: "The picture, the regions or the model's name cannot be used",
    403: "The request is from another site, or for another host name",
    408: "The upload stalled",
    413: f"The picture is over {_LIMITS}",
    503: f"{MAX_REQUESTS} requests are under way, or the model's encoder cannot be downloaded",
}
_REGIONS = 'JSON, in pixels of the upright picture: {"gate": [[0, 0], [200, 0], [200, 150]]}'


class Count(pydantic.BaseModel):
    """The fields of `chs predict --json`. `path` is the name of a form's file."""

    path: str | None
    count: float
    head_counts: dict[str, float]
    width: int
    height: int
    interval: tuple[float, float] | None = None
    regions: dict[str, float] | None = None
    per_square_metre: dict[str, float] | None = None
    points: list[tuple[float, float]] | None = None


class Refusal(pydantic.BaseModel):
    detail: str


def make_app(service: Service, own_names: OwnNames) -> FastAPI:
    # FastAPI's pages of documentation load their scripts from elsewhere.
    app = FastAPI(title="chs-jax", version=importlib.metadata.version("chs-jax"), docs_url=None, redoc_url=None)
    app.add_middleware(SameSiteOnly, own_names=own_names)
    app.add_exception_handler(InputError, _refuse)
    app.add_exception_handler(ClientDisconnect, _refuse)
    app.include_router(page_routes(service))
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_PAGE / "index.html")

    @app.post(
        "/count",
        response_model=Count,
        response_model_exclude_unset=True,
        responses={status: {"description": meaning, "model": Refusal} for status, meaning in _REFUSALS.items()},
        openapi_extra={"requestBody": _BODY},
    )
    async def count(
        request: Request,
        model: Annotated[str | None, Query(description="A name from /models")] = None,
        regions: Annotated[str | None, Query(description=_REGIONS)] = None,
        points: Annotated[bool, Query(description="Add the people's approximate positions")] = False,
    ) -> dict[str, Any]:
        """Counts the people in a picture."""
        with service.admitted():
            upload, counter = await read_upload(request, regions), await service.counter(model)

            def answer() -> dict[str, Any]:
                prediction = counter.predict(upload.picture())
                return json_fields(prediction, count_regions(prediction, upload.regions), points=points)

            return {"path": upload.name} | await service.run(answer)

    @app.get("/models")
    async def models() -> dict[str, Any]:
        """The models' names and terms of use, and the limits on a picture."""
        described = {
            name: {"terms": model.terms, "has_mask": bool(model.mask)} for name, model in service.models.items()
        }
        return {"default": service.default, "models": described, "limits": _LIMITS}

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Answers at once, however busy the server is. `requests` are being received, waiting or being counted."""
        return {"status": "ok", "requests": service.requests}

    return app


async def _refuse(_: Request, error: Exception) -> Response:
    detail = str(error).encode(errors="backslashreplace").decode()  # It may quote a name that is not Unicode.
    return JSONResponse({"detail": detail}, 413 if isinstance(error, TooLargeError) else 400)

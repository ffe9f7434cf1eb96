"""What the page asks for besides its own files. These routes may change with it, so OpenAPI leaves them out."""

import base64
import io
from typing import Annotated, Any

import numpy as np
import pydantic
from fastapi import APIRouter, Request
from PIL import Image

from chs_jax.predict import heatmap
from chs_jax.predict.answers import RegionCount, json_fields
from chs_jax.predict.prediction import Prediction
from chs_jax.predict.regions import as_region
from chs_jax.serve.service import Service
from chs_jax.serve.uploads import read_upload, within_limits
from tfds_builders.common.errors import InputError

_MAX_ZONES = 100
_Side = Annotated[int, pydantic.Field(gt=0, lt=2**31)]


class ZonesQuestion(pydantic.BaseModel):
    """The page keeps each density and sends it back, so that the server keeps nothing and counts nothing twice."""

    cells: pydantic.Base64Bytes
    rows: _Side
    width: _Side
    height: _Side
    zones: Annotated[list[Any], pydantic.Field(max_length=_MAX_ZONES)]


def page_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/page", include_in_schema=False)

    @router.post("/view")
    async def view(request: Request, model: str | None = None) -> dict[str, Any]:
        with service.admitted():
            upload, counter = await read_upload(request), await service.counter(model)
            return await service.run(lambda: _view(picture := upload.picture(), counter.predict(picture)))

    @router.post("/zones")
    async def zones(request: Request) -> list[dict[str, Any]]:
        with service.admitted():
            async with within_limits(request) as limited:
                body = await limited.body()
            return await service.run(lambda: _zone_counts(body))

    return router


def _view(picture: Image.Image, prediction: Prediction) -> dict[str, Any]:
    """With the upright picture itself, which a browser may not be able to decode."""
    shown, peak = heatmap.at_drawing_size(picture), heatmap.peak_of(prediction)
    return json_fields(prediction, {}, points=False) | {
        "words": heatmap.count_in_words(prediction.count, prediction.interval),
        "picture": _data_url(shown, "jpeg", quality=90),
        "colours": _data_url(heatmap.colour_layer(heatmap.per_square(prediction), peak, shown.size), "png"),
        "legend": _data_url(heatmap.draw_legend(shown.width, prediction, peak), "png"),
        "cells": base64.b64encode(prediction.cells.astype("<f4").tobytes()).decode(),
        "rows": len(prediction.cells),
    }


def _data_url(image: Image.Image, kind: str, **options: int) -> str:
    encoded = io.BytesIO()
    image.save(encoded, kind, compress_level=1, **options)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def _zone_counts(body: bytes) -> list[dict[str, Any]]:
    """A zone that cannot be counted gets an `error`, and spares the others."""
    try:
        question = ZonesQuestion.model_validate_json(body)
        cells = np.frombuffer(question.cells, "<f4").reshape(question.rows, -1)
        if not (cells.size and np.isfinite(cells).all()):
            raise ValueError
    except ValueError as error:
        raise InputError(f"Expected a density from /page/view, and at most {_MAX_ZONES} zones.") from error
    prediction = Prediction((question.height, question.width), {"mean": cells})
    return [_zone_count(prediction, zone) for zone in question.zones]


def _zone_count(prediction: Prediction, zone: Any) -> dict[str, Any]:
    try:
        return RegionCount.of(prediction, as_region(zone, "This zone"), "This zone")._asdict()
    except InputError as error:
        return {"error": str(error)}

"""Reads what a request holds, within the limits of size and time. Nothing is kept after the answer."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from fastapi import HTTPException, Request
from PIL import Image
from starlette.datastructures import UploadFile
from starlette.types import Message

from chs_jax.predict.regions import Region, parse_regions
from tfds_builders.common.errors import InputError
from tfds_builders.images import check_size, open_image, upright_rgb

MAX_BYTES = 100 * 10**6
MAX_REGIONS_BYTES = 10**6
# A stalled upload would hold its place in the queue for ever.
_MAX_SECONDS = 120.0


class Upload(NamedTuple):
    # The file's name in a form. None for a picture that was the whole body.
    name: str | None
    content: bytes
    regions: dict[str, Region]

    @classmethod
    def checked(cls, name: str | None, content: bytes, regions: str | bytes | None) -> Upload:
        """Reads only the picture's header, so that a refusal need not wait behind other counts."""
        if not content:
            raise InputError("There is no picture. Send one as the body, or as a file in a form.")
        if regions and len(regions) > MAX_REGIONS_BYTES:
            raise HTTPException(413, f"The regions are over the limit of {MAX_REGIONS_BYTES // 10**6} MB.")
        with open_image(content, name or "The picture") as image:
            check_size(*image.size)
        return cls(name, content, {} if regions is None else parse_regions(regions, "regions"))

    def picture(self) -> Image.Image:
        with open_image(self.content, self.name or "The picture") as image:
            return upright_rgb(image)


@contextlib.asynccontextmanager
async def within_limits(request: Request) -> AsyncIterator[Request]:
    """The same request, to be read inside the block."""
    too_large, received = HTTPException(413, f"The upload is over the limit of {MAX_BYTES // 10**6} MB."), 0
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise too_large

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > MAX_BYTES:
            raise too_large
        return message

    try:
        async with asyncio.timeout(_MAX_SECONDS):
            yield Request(request.scope, receive)
    except TimeoutError:
        raise HTTPException(408, f"The upload took over {_MAX_SECONDS:.0f} seconds.") from None


async def read_upload(request: Request, regions: str | None = None) -> Upload:
    """The picture is the body, or a form's one file. A form may hold `regions` too, as text or as a file."""
    async with within_limits(request) as limited:
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            parts = await _read_form(limited, regions)
        else:
            parts = None, await limited.body(), regions or None
    return await asyncio.to_thread(Upload.checked, *parts)


async def _read_form(request: Request, regions: str | None) -> tuple[str | None, bytes, str | bytes | None]:
    async with request.form(max_files=8, max_fields=8) as form:
        if unknown := [key for key, value in form.multi_items() if key != "regions" and isinstance(value, str)]:
            raise InputError(f"The form's field {unknown[0]!r} is not a file. Only `regions` may be text.")
        files = [value for key, value in form.multi_items() if key != "regions" and isinstance(value, UploadFile)]
        # For a field that was left blank, a browser sends no text, or a file without a name.
        given = [value for value in (*form.getlist("regions"), regions) if getattr(value, "filename", value)]
        if len(files) != 1 or len(given) > 1:
            raise InputError("Send exactly one picture in a form, and `regions` at most once.")
        text = [await value.read() if isinstance(value, UploadFile) else value for value in given]
        return files[0].filename, await files[0].read(), text[0] if text else None

"""Images as text that a step can store, without loss."""

from __future__ import annotations

import base64
import io
import zlib
from collections.abc import Iterable
from typing import Any

from PIL import Image

from memcli.steps import Step

_KEY = "smolagents_images"
_PNG = "data:image/png;base64,"


def image_extra(images: Iterable[Any]) -> dict[str, Any] | None:
    stored = [image if isinstance(image, str) else _encoded_once(image) for image in images]
    return {_KEY: stored} if stored else None


def images_in(steps: Iterable[Step]) -> list[str]:
    return [image for step in steps for image in (step.extra or {}).get(_KEY, ())]


def decoded(text: str) -> Image.Image | str:
    if not text.startswith(_PNG):
        return text
    return Image.open(io.BytesIO(base64.b64decode(text.removeprefix(_PNG)))).copy()


def _encoded_once(image: Any) -> str:
    """Every request reads every image, and PNG is slow. The checksum notices one drawn on."""
    checksum = zlib.crc32(image.tobytes())
    if getattr(image, "memcli_png", (None,))[0] != checksum:
        image.memcli_png = checksum, _encoded(image)
    return str(image.memcli_png[1])


def _encoded(image: Image.Image) -> str:
    buffer = io.BytesIO()
    try:
        image.save(buffer, format="PNG")
    except OSError:  # PNG has no place for some modes, such as CMYK.
        image.convert("RGB").save(buffer, format="PNG")
    return _PNG + base64.b64encode(buffer.getvalue()).decode()

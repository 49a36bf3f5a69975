"""What an image or a file costs in tokens, by the rules that providers publish.

Messages in one provider's shape are often sent on to another, so the dearer rule counts.
"""

from __future__ import annotations

import base64
import io
import logging
import math
import re

from memcli.messages.content import inline_data, media_fields, media_kind
from memcli.messages.fields import Json
from memcli.text.tokens import estimate

UNKNOWN_TOKENS = 1600
"""What a file costs if memcli cannot read it, or has only its id or address."""

_CLAUDE_PATCH, _CLAUDE_EDGE, _CLAUDE_MOST = 28, 2576, 4784
_OPENAI_PATCH, _OPENAI_PER_PATCH = 32, 1.2
_OPENAI_PATCHES = {"low": 256, "high": 2500, "original": 10_000}
"""The most patches at each `detail`."""
_TILE, _PER_TILE, _PER_TILED_IMAGE = 512, 170, 85
"""The rule of OpenAI's older models, which is the dearest for a small image."""

_PAGE_TOKENS = 1600
"""The picture of a page, which a model is given beside the page's text."""
_SAMPLED_PAGES = 24
_TEXT_MARGIN = 1.2
"""A file's text is estimated, so that one result serves every counter. This covers the error."""
_SAMPLED_BYTES = 1_000_000
_BYTES_PER_TOKEN = 500
"""About what Gemini charges for compressed sound and video."""
_OFFICE_TEXT = re.compile(r"(word|ppt/slides|xl/worksheets)/[^/]+\.xml|xl/sharedStrings\.xml")

_MOST_CACHED = 10_000
_cache: dict[tuple[int, int, bool, str], int] = {}
"""Tokens by the length and hash of the data, so that no file is kept alive here."""


def media_tokens(block: Json) -> int:
    """The tokens of an image or a file in any provider's shape. Its data is parsed only once."""
    fields = media_fields(block)
    is_image, detail = media_kind(block) == "images", str(fields.get("detail"))
    if not (data := inline_data(block)):
        return _largest_image(block, detail) if is_image else UNKNOWN_TOKENS
    key = len(data), hash(data), is_image, detail
    if (tokens := _cache.get(key)) is None:
        if len(_cache) >= _MOST_CACHED:
            _cache.clear()
        tokens = _cache[key] = _parsed_tokens(data, is_image, detail)
    return tokens


def image_tokens(width: int, height: int, detail: str = "") -> int:
    """The tokens of an image of so many pixels. `detail` is OpenAI's setting."""
    most = _OPENAI_PATCHES.get(detail, _OPENAI_PATCHES["high"])
    openai = math.ceil(min(_squares(width, height, _OPENAI_PATCH), most) * _OPENAI_PER_PATCH)
    if detail == "low":
        return max(openai, _PER_TILED_IMAGE)
    long, short = max(width, height), min(width, height)
    tiles = _squares(width, height, _TILE * max(1, long / 2048, short / 768))
    claude = _squares(width, height, _CLAUDE_PATCH * max(1, long / _CLAUDE_EDGE))
    return max(openai, _PER_TILED_IMAGE + _PER_TILE * tiles, min(claude, _CLAUDE_MOST))


def _squares(width: int, height: int, side: float) -> int:
    """How many squares cover an image."""
    return math.ceil(round(width / side, 6)) * math.ceil(round(height / side, 6))


def _largest_image(block: Json, detail: str) -> int:
    """The most that the provider whose shape this is charges for an image."""
    if block["type"] == "image":
        return _CLAUDE_MOST
    return math.ceil(_OPENAI_PATCHES.get(detail, _OPENAI_PATCHES["high"]) * _OPENAI_PER_PATCH)


def _parsed_tokens(data: str, is_image: bool, detail: str) -> int:
    try:
        content = base64.b64decode(data.partition(",")[2] if data.startswith("data:") else data)
        return _picture_tokens(content, detail) if is_image else _file_tokens(content)
    except ImportError:
        raise
    except Exception:  # Parsers fail on damaged files in many ways. The provider is the judge.
        return max(UNKNOWN_TOKENS, 0 if is_image else len(data) * 3 // 4 // _BYTES_PER_TOKEN)


def _picture_tokens(content: bytes, detail: str) -> int:
    from PIL import Image

    with Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
        return image_tokens(*image.size, detail)


def _file_tokens(content: bytes) -> int:
    """The tokens of a PDF, an Office file or a text. Anything else raises an error."""
    if b"%PDF-" in content[:1024]:
        return _pdf_tokens(content)
    if content.startswith(b"PK\x03\x04"):
        return _office_tokens(content)
    if content.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8")):
        return _picture_tokens(content, "")
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        return _text_tokens(content.decode("utf-16"))
    if b"\0" in content:
        raise ValueError("It is not text.")
    return _text_tokens(content.decode(errors="replace"))


def _pdf_tokens(content: bytes) -> int:
    from pypdf import PdfReader

    # Without a handler, its remarks on untidy files would be printed.
    if not (logger := logging.getLogger("pypdf")).handlers:
        logger.addHandler(logging.NullHandler())
    pages = PdfReader(io.BytesIO(content)).pages
    total, sampled = len(pages), min(len(pages), _SAMPLED_PAGES)
    texts = []
    for at in range(sampled):
        try:
            texts.append(_text_tokens(pages[at * total // sampled].extract_text()))
        except Exception:  # One damaged page must not hide how many there are.
            texts.append(_PAGE_TOKENS)
    return total * _PAGE_TOKENS + sum(texts) * total // sampled


def _office_tokens(content: bytes) -> int:
    """Providers read only the text of these files."""
    import zipfile

    tokens = 0
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for member in archive.infolist():
            if member.file_size and _OFFICE_TEXT.fullmatch(member.filename):
                with archive.open(member) as file:
                    xml = file.read(_SAMPLED_BYTES)
                text = re.sub(r"(?:<[^<>]*>)+", " ", xml.decode(errors="replace"))
                tokens += _text_tokens(text) * member.file_size // len(xml)
    return tokens or UNKNOWN_TOKENS


def _text_tokens(text: str) -> int:
    sample = text[:_SAMPLED_BYTES]
    return math.ceil(estimate(sample) * _TEXT_MARGIN * len(text) / max(len(sample), 1))

"""Content as providers write it: nothing, text, or a list of typed blocks."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from memcli.values import as_text
from memcli.wire.fields import Json, listed, loose, word

TEXT_TYPES = frozenset({"text", "input_text", "output_text", "summary_text", "reasoning_text"})
_MEDIA_TYPES = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "images"),
    **dict.fromkeys(("document", "file", "input_file", "audio", "input_audio"), "files"),
    **dict.fromkeys(("video", "media"), "files"),
}
_KNOWN_TYPES = TEXT_TYPES.union(_MEDIA_TYPES)
MEDIA_TOKENS = 1600
"""What an image or a file is taken to cost: about the most that providers charge for an image."""


def media_kind(block: Any) -> str | None:
    """`images` or `files`, if a block's type is that of one."""
    return _MEDIA_TYPES.get(word(block.get("type"))) if isinstance(block, dict) else None


def is_media(block: Any) -> bool:
    """Whether a block is an image or a file, in any provider's shape."""
    return media_kind(block) is not None and _has_media(block)


def split_content(content: Any) -> tuple[list[str], Json | None]:
    """The texts, and the `extra` that carries images and files. Other data is given as JSON."""
    if isinstance(content, str):
        return [content], None
    blocks = listed(content)
    if not any(map(_is_block, blocks)):
        return ([] if content is None or content == [] else [as_text(content)]), None
    texts: list[str] = []
    media: Json = {}
    for block in blocks:
        kind = word(block.get("type")) if isinstance(block, dict) else ""
        if kind in _MEDIA_TYPES:
            media.setdefault(_MEDIA_TYPES[kind], []).append(dict(block))
        else:
            texts.append(as_text(block.get("text") if kind in TEXT_TYPES else block))
    return texts, media or None


def unknown_blocks(content: Any) -> Iterator[str]:
    """The kind of each block in a message that is neither text nor media, and so stays JSON."""
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and word(block.get("type")) not in _KNOWN_TYPES:
            yield block_kind(block)


def block_kind(block: Json) -> str:
    """Its name among the things that are not known: by its type, or else by its first key."""
    return f"{word(block.get('type')) or next(iter(block), 'empty')} block"


def _is_block(value: Any) -> bool:
    kind = word(value.get("type")) if isinstance(value, dict) else ""
    # A tool's own data may have a `type` too, so a block must also have more than that.
    return "text" in value if kind in TEXT_TYPES else is_media(value)


def _has_media(block: Json) -> bool:
    keys = ("source", "image_url", "image_urls", "data", "base64", "url", "file", "input_audio")
    return any(key in block for key in (*keys, "file_id", "file_data", "file_url", "file_uri"))


def as_blocks(content: Any) -> Any:
    """A user turn's content, in whose list a bare string is a text block."""
    if not isinstance(content, list):
        return content
    return [each if isinstance(each, dict) else {"type": "text", "text": each} for each in content]


def text_of(content: Any) -> str:
    return "\n".join(split_content(content)[0])


def embedded(value: Any) -> Json:
    """The object that a value is, or that it holds as JSON text; else an empty one."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            return {}
    return loose(value) if isinstance(value, dict) else {}


def tagged(text: str, tag: str) -> str | None:
    """What stands between the first `<tag>` and the last `</tag>`."""
    inner, closed, _ = text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")
    return inner if closed else None

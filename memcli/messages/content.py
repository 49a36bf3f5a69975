"""The content of a message: its text, and its images and files in each provider's shape."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from memcli.messages.fields import Json, dig, first, listed, word
from memcli.steps import Exchange, Step
from memcli.values import as_text

TEXT_TYPES = frozenset({"text", "input_text", "output_text", "summary_text", "reasoning_text"})
_MEDIA_TYPES = {
    **dict.fromkeys(("image", "image_url", "input_image", "computer_screenshot"), "images"),
    **dict.fromkeys(("document", "file", "input_file", "audio", "input_audio"), "files"),
    **dict.fromkeys(("video", "media"), "files"),
}
_KNOWN_TYPES = TEXT_TYPES.union(_MEDIA_TYPES)
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""The image types that both OpenAI and Anthropic read."""
_PDF = "application/pdf"
_LONGEST_NAME = 80

WEIGHT = "memcli_weight"
"""The key in a step's `extra` for the tokens of its message's images and other non-text blocks."""

PLACEHOLDERS = "memcli_placeholders"
"""The key beside `WEIGHT` for the placeholders of those images and files that have a name."""

BRIEF_START = "This is memcli's brief of what came before the last compaction."
"""The first sentence of a brief. It shows that a hook wrote the text, and not the user."""
HANDOFF_START = "This is memcli's handoff from an earlier session."
HANDOFF_END = "This is the end of memcli's handoff."
"""The last line of a handoff. The user may type more after it."""
OPENING_START = "This is memcli's note on this project. It asks for nothing new."
"""The first line of what the hook gives a new session."""

_MEDIA_KINDS = ("images", "files")


def text_of(content: Any) -> str:
    """The text of a message's content, without its images and files."""
    return "\n".join(split_content(content)[0])


def split_content(content: Any) -> tuple[list[str], Json | None]:
    """Split content into its texts and an `extra` with its media. Other data becomes JSON text."""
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


def _is_block(value: Any) -> bool:
    kind = word(value.get("type")) if isinstance(value, dict) else ""
    # A tool's own data may have a `type` too, so a block must also have more than that.
    return "text" in value if kind in TEXT_TYPES else is_media(value)


def as_blocks(content: Any) -> Any:
    """The content with each bare string in its list made a text block."""
    if not isinstance(content, list):
        return content
    return [each if isinstance(each, dict) else {"type": "text", "text": each} for each in content]


def unknown_blocks(content: Any) -> Iterator[str]:
    """The kind of each block in a message that is neither text nor media, and so stays JSON."""
    for block in content if isinstance(content, list) else ():
        if isinstance(block, dict) and word(block.get("type")) not in _KNOWN_TYPES:
            yield block_kind(block)


def block_kind(block: Json) -> str:
    """The name under which an unknown block is reported: its type, or else its first key."""
    return f"{word(block.get('type')) or next(iter(block), 'empty')} block"


def media_kind(block: Any) -> str | None:
    """`images` or `files` for a block of such a type, and otherwise None."""
    return _MEDIA_TYPES.get(word(block.get("type"))) if isinstance(block, dict) else None


def is_media(block: Any) -> bool:
    """Whether a block is an image or a file, in any provider's shape."""
    return media_kind(block) is not None and _has_media(block)


def _has_media(block: Json) -> bool:
    keys = ("source", "image_url", "image_urls", "data", "base64", "url", "file", "input_audio")
    return any(key in block for key in (*keys, "file_id", "file_data", "file_url", "file_uri"))


def media_in(body: Json) -> Iterator[Json]:
    """The images and files among a message's blocks, and among those of its results."""
    for key in ("content", "output"):
        for block in body[key] if isinstance(body.get(key), list) else ():
            if is_media(block):
                yield block
            elif isinstance(block, dict) and block.get("type") == "tool_result":
                yield from media_in(block)


def media_of(step: Step) -> list[Json]:
    """The images and files that came with a task, a result or another speaker's message."""
    if not step.extra or not (isinstance(step, Exchange) or getattr(step, "speaker", None)):
        return []
    lists = (blocks for kind in _MEDIA_KINDS if isinstance(blocks := step.extra.get(kind), list))
    return [block for blocks in lists for block in blocks if media_kind(block)]


def without_media(step: Step, *, marked: bool = False) -> Step:
    """A copy of a step without its images and files.

    If `marked`, each leaves a block with only its name, which is sent as a placeholder.
    """
    if not (blocks := media_of(step)):
        return step.unchecked_copy(extra=None) if WEIGHT in step.extras else step
    empty = [{"type": block["type"], "filename": media_name(block)} for block in blocks if marked]
    return step.unchecked_copy(extra=step.extras | {"images": empty, "files": []})


def with_media(
    text: str,
    media: list[Json],
    convert: Callable[[Json], Json | None] = lambda block: None,
    text_type: str = "text",
) -> str | list[Json]:
    """The content for a text and its media, in the shape that `convert` gives.

    Each block that cannot be converted becomes a placeholder in the text.
    """
    if not media:
        return text
    converted = [(block, convert(block)) for block in media]
    lines = [text, *(placeholder(block) for block, sent in converted if sent is None)]
    text, blocks = "\n".join(filter(None, lines)), [sent for _, sent in converted if sent]
    if blocks and text.strip():
        blocks.insert(0, {"type": text_type, "text": text})
    return blocks or text


def placeholder(block: Json) -> str:
    """The text that is sent in place of an image or a file."""
    kind, name = "image" if media_kind(block) == "images" else "file", media_name(block)
    return f"[{kind} not shown: {name}]" if name else f"[{kind} not shown]"


def named_placeholders(blocks: Iterable[Json]) -> list[str]:
    """The placeholders of those blocks that have a name."""
    return [placeholder(block) for block in blocks if media_name(block)]


def media_name(block: Json) -> str:
    """A block's file name, title or id, or the end of its address, as one short line. Or ""."""
    fields = media_fields(block)
    names = (fields.get(key) for key in ("filename", "title", "name", "file_id"))
    name = next((each for each in names if each and isinstance(each, str)), "")
    url = first(fields, "url", "file_url", "file_uri")
    if not name and isinstance(url, str) and not url.startswith("data:"):
        # The host and the query are left out, since they may hold a password or a key.
        name = re.split("[?#]", url)[0].split("//", 1)[-1].partition("/")[2].rpartition("/")[2]
    return " ".join(re.sub(r"[\[\]]", " ", name).split())[:_LONGEST_NAME]


def media_fields(block: Json) -> Json:
    """A block's fields, together with those that its provider's shape nests."""
    inner = first(block, "source", "image_url", "file", "input_audio")
    return block | (inner if isinstance(inner, dict) else {"url": inner} if inner else {})


def inline_data(block: Json) -> str:
    """The data that a block holds, in base64 or as a `data:` URL. Otherwise ""."""
    fields = media_fields(block)
    if isinstance(data := first(fields, "data", "base64", "file_data"), str):
        return "" if data.startswith(("https://", "http://")) else data
    url = first(fields, "url", "file_url") or _first_url(fields.get("image_urls"))
    return url if isinstance(url, str) and url.startswith("data:") else ""


def for_chat(block: Json) -> Json | None:
    """A media block in the shape of Chat Completions, or None if it cannot be sent there."""
    kind = block["type"]
    if kind in ("image_url", "file", "input_audio") and isinstance(block.get(kind), dict):
        return _without_cache_mark(block)
    if (source := _source(block)) is None:
        return None
    if source.is_image:
        return {"type": "image_url", "image_url": {"url": source.url}}
    file = {"filename": source.name, "file_data": source.url}
    return {"type": "file", "file": file} if source.is_inline else None


def for_responses(block: Json) -> Json | None:
    """A media block in the shape of the Responses API, or None if it cannot be sent there."""
    if block["type"] in ("input_image", "input_file") and is_media(block):
        return _without_cache_mark(block)
    if (source := _source(block)) is None:
        return None
    if source.is_image:
        return {"type": "input_image", "image_url": source.url, "detail": "auto"}
    if source.is_inline:
        return {"type": "input_file", "filename": source.name, "file_data": source.url}
    return {"type": "input_file", "file_url": source.url}


def for_anthropic(block: Json) -> Json | None:
    """A media block in Anthropic's shape, or None if it cannot be sent there."""
    if block["type"] in ("image", "document") and dig(block, "source", "type"):
        return _without_cache_mark(block)
    if (source := _source(block)) is None:
        return None
    held = {"type": "url", "url": source.url}
    if source.is_inline:
        kind, _, data = source.url.removeprefix("data:").partition(";base64,")
        held = {"type": "base64", "media_type": kind, "data": data}
    return {"type": "image" if source.is_image else "document", "source": held}


def _without_cache_mark(block: Json) -> Json:
    # A cache mark belongs to the request that it was made for, and only four are allowed.
    return {key: value for key, value in block.items() if key != "cache_control"}


class _Source(NamedTuple):
    is_image: bool
    url: str
    """An address on the web, or a `data:` URL."""
    name: str = ""

    @property
    def is_inline(self) -> bool:
        return self.url.startswith("data:")


def _source(block: Json) -> _Source | None:
    """Where a block's data is, in any provider's shape. None unless all providers read its type."""
    fields = media_fields(block)
    url = first(fields, "url", "file_url", "file_data") or _first_url(fields.get("image_urls"))
    if data := first(fields, "data", "base64"):
        url = f"data:{first(fields, 'media_type', 'mime_type', 'mimeType')};base64,{data}"
    if not isinstance(url, str):
        return None
    is_image = media_kind(block) == "images"
    inline = tuple(f"data:{kind};base64," for kind in (_IMAGE_TYPES if is_image else [_PDF]))
    is_web = url.startswith(("https://", "http://")) and (is_image or url.endswith(".pdf"))
    name = str(first(fields, "filename", "title") or "document.pdf")
    return _Source(is_image, url, name) if is_web or url.startswith(inline) else None


def _first_url(urls: Any) -> Any:
    return urls[0] if isinstance(urls, list) and urls else None

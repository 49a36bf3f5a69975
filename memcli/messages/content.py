"""Content as providers write it: text, images, files and results, in loosely typed JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple
from unicodedata import normalize

from memcli.calls.results import unwrap
from memcli.errors import InvalidError
from memcli.steps import Exchange, Step
from memcli.values import State, as_state, as_text

Json = dict[str, Any]

# Readers take a record's shape for granted. These are what a wrong shape raises.
WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError, OverflowError, RecursionError)


@lru_cache(maxsize=4096)
def _fold(key: str) -> str:
    return key.lower().replace("_", "").replace("-", "").replace(" ", "")


class Fields(Json):
    """A JSON object in which `tool_calls` also finds `toolCalls` and `TOOL_CALLS`.

    So do the objects looked up in it. The keys stay as written, for a copy or a dump.
    """

    def _spelling(self, key: str) -> str:
        if super().__contains__(key):
            return key
        folded = _fold(key)
        return next((own for own in self if _fold(own) == folded), key)

    def __contains__(self, key: object) -> bool:
        return super().__contains__(self._spelling(str(key)))

    def __getitem__(self, key: str) -> Any:
        return loose(super().__getitem__(self._spelling(key)))

    def get(self, key: str, default: Any = None) -> Any:
        return loose(super().get(self._spelling(key), default))


def loose(value: Any) -> Any:
    """An object as `Fields`, a list with its objects so, and anything else as it is."""
    if type(value) is dict:
        return Fields(value)
    if type(value) is list:
        return [Fields(item) if type(item) is dict else item for item in value]
    return value


def word(value: object) -> str:
    """A type, role or status in lower case; "" for what is not text."""
    if not isinstance(value, str):
        return ""
    return _known_word(value) if len(value) < 40 else _word(value)


def _word(text: str) -> str:
    return (text if text.isascii() else normalize("NFKC", text)).strip(" \t\r\n.").lower()


_known_word = lru_cache(maxsize=256)(_word)


def flag(value: object) -> bool:
    """A boolean, also where it was saved as text or a number."""
    return word(value) in ("true", "yes", "1") if isinstance(value, str) else bool(value)


def ident(value: object) -> str | None:
    """An id as text, also where it was saved as a number. None if it is blank."""
    if type(value) is str:
        return value.strip() or None
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return None if value is None else str(value).strip() or None


def first(fields: Json, *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def dig(value: Any, *keys: str) -> Any:
    """The value at a path of keys; None where the path ends early."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def objects(value: Any) -> list[Json]:
    """The objects in a list; none in anything else. For detection, which must not raise."""
    return [item for item in loose(value) if isinstance(item, dict)] if type(value) is list else []


def listed(value: Any) -> list[Any]:
    """A list as it is, None as no items, and a lone item as a list of one."""
    return value if isinstance(value, list) else [] if value is None else [value]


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


WEIGHT = "memcli_weight"
"""In the `extra` of a step that stands for a caller's message: the tokens of what is no text."""

_KINDS = ("images", "files")
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Those that both OpenAI and Anthropic read."""
_PDF = "application/pdf"


def media_of(step: Step) -> list[Json]:
    """The images and files that came with a task, a result or another speaker's message."""
    if not step.extra or not (isinstance(step, Exchange) or getattr(step, "speaker", None)):
        return []
    lists = (blocks for kind in _KINDS if isinstance(blocks := step.extra.get(kind), list))
    return [block for blocks in lists for block in blocks if media_kind(block)]


def without_media(step: Step, *, marked: bool = False) -> Step:
    """If `marked`, each image or file leaves an empty block, which is sent as a placeholder."""
    if not (blocks := media_of(step)):
        return step.unchecked_copy(extra=None) if WEIGHT in step.extras else step
    empty = [{"type": block["type"]} for block in blocks if marked]
    return step.unchecked_copy(extra=step.extras | {"images": empty, "files": []})


def placeholder(block: Json) -> str:
    return "[image not shown]" if media_kind(block) == "images" else "[file not shown]"


class _Source(NamedTuple):
    is_image: bool
    url: str
    """An address on the web, or a `data:` URL."""
    name: str = ""

    @property
    def is_inline(self) -> bool:
        return self.url.startswith("data:")


def _source(block: Json) -> _Source | None:
    """What a block holds, whoever wrote it; None unless every provider reads that type."""
    inner = first(block, "source", "image_url", "file")
    fields = block | (inner if isinstance(inner, dict) else {"url": inner} if inner else {})
    url = first(fields, "url", "file_url", "file_data") or _only(fields.get("image_urls"))
    if data := first(fields, "data", "base64"):
        url = f"data:{first(fields, 'media_type', 'mime_type', 'mimeType')};base64,{data}"
    if not isinstance(url, str):
        return None
    is_image = media_kind(block) == "images"
    inline = tuple(f"data:{kind};base64," for kind in (_IMAGE_TYPES if is_image else [_PDF]))
    is_web = url.startswith(("https://", "http://")) and (is_image or url.endswith(".pdf"))
    name = str(first(fields, "filename", "title") or "document.pdf")
    return _Source(is_image, url, name) if is_web or url.startswith(inline) else None


def _only(urls: Any) -> Any:
    return urls[0] if isinstance(urls, list) and urls else None


def _as_it_is(block: Json) -> Json:
    # A cache mark belongs to the request that it was made for, and only four are allowed.
    return {key: value for key, value in block.items() if key != "cache_control"}


def for_chat(block: Json) -> Json | None:
    kind = block["type"]
    if kind in ("image_url", "file", "input_audio") and isinstance(block.get(kind), dict):
        return _as_it_is(block)
    if (source := _source(block)) is None:
        return None
    if source.is_image:
        return {"type": "image_url", "image_url": {"url": source.url}}
    file = {"filename": source.name, "file_data": source.url}
    return {"type": "file", "file": file} if source.is_inline else None


def for_responses(block: Json) -> Json | None:
    if block["type"] in ("input_image", "input_file") and is_media(block):
        return _as_it_is(block)
    if (source := _source(block)) is None:
        return None
    if source.is_image:
        return {"type": "input_image", "image_url": source.url, "detail": "auto"}
    if source.is_inline:
        return {"type": "input_file", "filename": source.name, "file_data": source.url}
    return {"type": "input_file", "file_url": source.url}


def for_anthropic(block: Json) -> Json | None:
    if block["type"] in ("image", "document") and dig(block, "source", "type"):
        return _as_it_is(block)
    if (source := _source(block)) is None:
        return None
    held = {"type": "url", "url": source.url}
    if source.is_inline:
        kind, _, data = source.url.removeprefix("data:").partition(";base64,")
        held = {"type": "base64", "media_type": kind, "data": data}
    return {"type": "image" if source.is_image else "document", "source": held}


def content(
    text: str,
    media: list[Json],
    convert: Callable[[Json], Json | None] = lambda block: None,
    text_type: str = "text",
) -> str | list[Json]:
    """A text with its media: as blocks if any converts, and with a placeholder for each other."""
    if not media:
        return text
    converted = [(block, convert(block)) for block in media]
    lines = [text, *(placeholder(block) for block, sent in converted if sent is None)]
    text, blocks = "\n".join(filter(None, lines)), [sent for _, sent in converted if sent]
    if blocks and text.strip():
        blocks.insert(0, {"type": text_type, "text": text})
    return blocks or text


_STATUSES: dict[str, State] = {
    **dict.fromkeys(("success", "succeeded", "successful", "ok", "done"), "completed"),
    **dict.fromkeys(("error", "errored", "failure", "fail", "timeout", "timed_out"), "failed"),
    **dict.fromkeys(("running", "pending", "in_progress", "executing", "scheduled"), "working"),
    **dict.fromkeys(("killed", "stopped", "aborted", "interrupted", "shutdown"), "canceled"),
}


@dataclass(slots=True)
class Result:
    output: str | None = None
    error: str | None = None
    state: State | None = None
    """Left out, it follows from the output and the error."""
    extra: Json | None = None
    task_id: str | None = None
    """The id of the agent that a delegation started."""


def result_of(content: Any, *, failed: bool = False, exit_code: Any = None) -> Result:
    """A non-zero exit keeps its output whole. Any other failure's text is its error."""
    texts, media = split_content(content)
    text = "\n".join(texts)
    if exit_code not in (None, "") and (code := int(exit_code)):
        return Result(text, f"exit code {code}", extra=media)
    if failed:
        return Result(None, text or None, "failed", media)
    return Result(text, extra=media)


def command_result(content: Any, *, failed: bool = False) -> Result:
    """The result of a call whose output may state an exit code."""
    result = result_of(content)
    stated = unwrap(result.output or "")
    code, failed = stated.exit_code, failed or stated.failed
    return result_of(content, failed=failed, exit_code=code) if code or failed else result


def state_of(status: object) -> State | None:
    """The state that a producer's status word means; None if there is no word."""
    if not (name := word(status)):
        return None
    try:
        return _STATUSES.get(name) or as_state(name)
    except InvalidError:
        return "unknown"

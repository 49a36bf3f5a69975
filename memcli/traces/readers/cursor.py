"""Cursor's agent transcripts: what was said and called, with no results."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from memcli.log.runs import Run
from memcli.messages.content import split_content
from memcli.messages.fields import Json, dig, ident, listed, tagged, word
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, feed, objects_in
from memcli.traces.providers import read_message
from memcli.values import as_text

_HIDDEN_THINKING = "[REDACTED]"
_ONLY_TAGS = re.compile(r"\s*<[a-z_]+>.*</[a-z_]+>\s*", re.DOTALL)
_TIME = re.compile(r"<timestamp>\w+, ([^(<]{1,40}) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)")


def detect(head: Sequence[Record]) -> bool:
    return any(
        len(line) == 2 and "role" in line and dig(line, "message", "content") is not None
        for line in objects_in(head)
    )


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    builder = RunBuilder(reading)
    feed(records, reading, partial(_read_line, builder))
    return [builder.build()]


def _read_line(builder: RunBuilder, line: Json) -> None:
    kind = "" if "role" in line else word(line["type"])
    if kind == "turn_ended":
        builder.notice(as_text(line.get("error")))
    elif kind == "metadata":
        builder.run.title = ident(dig(line, "metadata", "overview"))
    elif kind:
        builder.reading.pass_over(line, unknown=kind)
    elif word(line["role"]) == "user":
        _read_prompt(builder, line["message"]["content"])
    else:
        blocks = [_shown(block) for block in listed(line["message"]["content"])]
        read_message(builder, {"role": line["role"], "content": blocks})


def _shown(block: Any) -> Any:
    text = dig(block, "text")
    return text.rstrip().removesuffix(_HIDDEN_THINKING).rstrip() if isinstance(text, str) else block


def _read_prompt(builder: RunBuilder, content: Any) -> None:
    """The user's words are in `<user_query>`. Around them is what the editor attached."""
    texts, media = split_content(content)
    text = "\n".join(texts)
    builder.time = _time_in(text)
    if (query := tagged(text, "user_query")) is None:
        builder.user(content, injected=bool(_ONLY_TAGS.fullmatch(text)))
    else:
        builder.notice(text.replace(f"<user_query>{query}</user_query>", "").strip())
        attached = [block for blocks in (media or {}).values() for block in blocks]
        builder.user([{"type": "text", "text": query.strip()}, *attached])
    builder.time = None


def _time_in(text: str) -> datetime | None:
    """Recent versions tell the model the time, as `Monday, Mar 2, 2026, 3:01 PM (UTC-5)`."""
    if found := _TIME.search(text):
        offset = timedelta(hours=int(found[3] or 0), minutes=int(found[4] or 0))
        with suppress(ValueError):
            local = datetime.strptime(f"{found[1]} Z", "%b %d, %Y, %I:%M %p %z")
            return local + offset if found[2] == "-" else local - offset
    return None


FORMAT = Format("cursor", detect, read, results=False)

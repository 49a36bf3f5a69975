"""Reading what an A2A peer says about one request, in protocol versions 0.1, 0.3 and 1.0."""

from __future__ import annotations

from itertools import chain, groupby, pairwise
from typing import Any

from memcli.messages.fields import Json, dig, first, flag, ident, listed, objects, word
from memcli.messages.tool_calls import state_of
from memcli.values import State, as_text

WAITING_STATES = frozenset({"input-required", "auth-required"})
"""The states in which the peer does no more until it gets another message."""
_FAILURES = ("failed", "rejected")

_Chunks = list[list[Json]]
"""An artifact's parts, grouped by the event that brought them."""


class PeerReply:
    """A peer's answer so far, built from its events. Its state starts as `unknown`."""

    def __init__(self) -> None:
        self.task_id: str | None = None
        self.context_id: str | None = None
        self.state: State = "unknown"
        self._artifacts: dict[str, _Chunks] = {}
        self._status_text = ""
        self._progress = ""  # What it last said while working, which may be all the answer.

    @property
    def response(self) -> str | None:
        """The artifacts, and then the peer's question if it has one. Else its latest status."""
        texts = [_artifact_text(chunks) for chunks in self._artifacts.values()]
        status_text = "" if self.state in _FAILURES else self._status_text
        if self.state in WAITING_STATES or not any(texts):
            texts.append(status_text or self._progress)
        return "\n".join(filter(None, texts)) or ("" if self.state == "completed" else None)

    @property
    def error(self) -> str | None:
        """The reason that the peer gave for a failed or rejected task."""
        return self._status_text or None if self.state in _FAILURES else None

    def take_news(self, news: Json) -> None:
        """Fold in a task, a status update or an artifact update."""
        self._take_ids(first(news, "taskId", "id"), news)
        if isinstance(status := news.get("status"), dict):
            self.state = state_of(status.get("state")) or "unknown"
            self._take_status_text(dig(status, "message", "parts"))
        self._take_artifacts(news)
        # Some peers leave their answer in the history alone.
        for last in objects(news.get("history"))[-1:]:
            if self.state == "completed" and is_from("agent", last):
                self._status_text = self._status_text or parts_text(last.get("parts"))

    def take_message(self, message: Json) -> None:
        """Fold in a message. One that belongs to no task is a completed answer."""
        if self.state == "unknown":
            self.state = "completed"
        self._take_ids(message.get("taskId"), message)
        self._take_status_text(message.get("parts"))

    def fail(self, reason: str) -> None:
        self.state, self._status_text = "failed", reason

    def _take_ids(self, task_id: object, event: Json) -> None:
        self.task_id = ident(task_id) or self.task_id
        self.context_id = ident(first(event, "contextId", "sessionId")) or self.context_id

    def _take_status_text(self, parts: Any) -> None:
        self._status_text = parts_text(parts)
        if self._status_text and self.state not in _FAILURES:
            self._progress = "" if self.state in WAITING_STATES else self._status_text

    def _take_artifacts(self, news: Json) -> None:
        """Fold in artifacts. A task lists all of them afresh, and an update brings one chunk."""
        if whole := objects(news.get("artifacts")):
            streamed, self._artifacts = self._artifacts, {}
            for position, artifact in enumerate(whole):
                name = ident(artifact.get("artifactId")) or str(position)
                chunks = _as_streamed(objects(artifact.get("parts")), streamed.get(name, []))
                self._artifacts.setdefault(name, []).extend(chunks)
        if chunk := news.get("artifact"):
            name = ident(first(chunk, "artifactId", "index")) or "0"
            if not (flag(news.get("append")) or flag(chunk.get("append"))):
                self._artifacts[name] = []
            self._artifacts.setdefault(name, []).append(objects(chunk.get("parts")))
            if self.state == "unknown":
                self.state = "working"


def _as_streamed(parts: list[Json], seen: _Chunks) -> _Chunks:
    """Group a task's parts into the chunks in which they were seen to arrive."""
    start = list(chain.from_iterable(seen))
    if len(seen) > 1 and parts[: len(start)] == start:
        return [*seen, *([part] for part in parts[len(start) :])]
    return [parts]


def _artifact_text(chunks: _Chunks) -> str:
    """An artifact's text. Chunks are joined without a gap, since a stream cuts text anywhere."""
    pieces = [piece for parts in chunks for piece in _pieces(parts)]
    groups = groupby(pieces, key=lambda piece: piece[0])
    lines = (("" if is_text else "\n").join(text for _, text in group) for is_text, group in groups)
    return "\n".join(filter(None, lines))


def _pieces(parts: list[Json]) -> list[tuple[bool, str]]:
    """Each run of text parts, and of other parts, with whether it is text."""
    runs = groupby(parts, key=lambda part: "text" in part)
    return [
        (is_text, _joined(list(run)) if is_text else parts_text(list(run))) for is_text, run in runs
    ]


def _joined(parts: list[Json]) -> str:
    """Join text parts that came together, one a line unless there is space between them.

    If most have space between them, they are the words of a stored stream, and all run on.
    """
    texts = list(filter(None, map(part_text, parts)))
    seams = [before[-1] + after[0] for before, after in pairwise(texts)]
    if sum(" " in seam for seam in seams) * 2 > len(seams):
        return "".join(texts)
    gaps = ("" if any(map(str.isspace, seam)) else "\n" for seam in seams)
    return "".join(map(str.__add__, texts, chain(gaps, [""])))


def unwrapped(event: Json) -> Any:
    """The task or update in an event. Version 1.0 wraps what earlier versions sent bare."""
    return first(event, "task", "statusUpdate", "artifactUpdate") or event


def is_from(role: str, message: Json) -> bool:
    """Whether a message has this role, `user` or `agent`."""
    return word(message.get("role")).endswith(role)  # version 1.0 writes ROLE_USER


def with_follow_up(extra: Json | None, question: str | None, reply: str) -> Json:
    """What to merge into a task's `extra` when one more message is sent to it."""
    earlier = listed((extra or {}).get("follow_ups"))
    return {"follow_ups": [*earlier, {"question": question, "reply": reply}]}


def follow_ups(extra: Json | None) -> list[tuple[Any, Any]]:
    """Each later message to a task, as a pair of the peer's question and the reply."""
    later = objects((extra or {}).get("follow_ups"))
    return [(each.get("question"), each.get("reply")) for each in later]


def parts_text(parts: Any) -> str:
    """The text of a message's parts, one a line."""
    return "\n".join(filter(None, map(part_text, objects(parts))))


def part_text(part: Json) -> str:
    """A part as text: data as JSON, and a file by its name, type and address or size."""
    if "text" in part or "data" in part:
        return as_text(first(part, "text", "data"))
    file = part["file"] if isinstance(part.get("file"), dict) else part
    encoded = first(file, "raw", "bytes")
    size = None if encoded is None else f"{len(as_text(encoded).rstrip('=')) * 3 // 4:,} bytes"
    name, kind = first(file, "filename", "name"), first(file, "mediaType", "mimeType")
    facts = ", ".join(map(as_text, filter(None, (name, kind, first(file, "url", "uri") or size))))
    return f"[file: {facts}]" if facts else ""

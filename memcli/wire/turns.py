"""A caller's messages as turns, and each turn as steps."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from itertools import chain
from typing import Any

from memcli.errors import InvalidError
from memcli.log.matching import identity
from memcli.steps import MessageStep, Step, SystemPromptStep, TaskStep
from memcli.text.masking import masked_whole, redact_json
from memcli.values import as_text
from memcli.wire import chat, responses
from memcli.wire.builder import RunBuilder
from memcli.wire.content import TEXT_TYPES, as_blocks, is_media, split_content
from memcli.wire.fields import Json, first, ident, listed
from memcli.wire.messages import Message, Role, digest_of, plain, read
from memcli.wire.pairing import Call
from memcli.wire.results import Result
from memcli.wire.shapes import check_message

Adapt = Callable[[Step, "Turn"], Step]
"""Gives a step what only a framework knows. It must do the same whenever it meets that step."""


class Turn:
    """A system prompt, a message of the user's, or a reply with the results of its calls."""

    def __init__(
        self, messages: tuple[Message, ...], adapt: Adapt | None = None, *, masked: bool = False
    ) -> None:
        """For a `masked` log, its fingerprints are of masked text. Its steps never are masked."""
        self.messages = messages
        self.role: Role = messages[0].role
        self.calls = [call for message in messages for call in message.calls]
        self.results = _paired(self.calls, [each for m in messages for each in m.results])
        """The result of each call, or None."""
        steps = self._call_steps() if self.calls else [self._spoken_step()]
        self.steps = [adapt(step, self) for step in steps] if adapt else steps
        self.identities = [identity(step) for step in self.steps]
        self.answers = [each and digest_of(_output(each)) for each in self.results] or [None]
        """What tells each step's result from another."""
        self.wording = str(self.answers)
        """What tells it from another turn that the log takes for the same."""
        if masked:
            self.wording += str(self.identities)
            self.identities = [identity(masked_whole(step)) for step in self.steps]
            outputs = (each and digest_of(redact_json(_output(each))) for each in self.results)
            self.answers = list(outputs) or [None]
        self.is_signed = any(message.thinking for message in messages)

    def _spoken_step(self) -> Step:
        body = self.messages[0].body
        if self.role == "reply":
            text, extra = self._said()
            return MessageStep(text, extra=extra)
        texts, media = split_content(as_blocks(_output(body)))
        text = "\n".join(texts)
        if self.role == "user":
            return TaskStep(text, ident(body.get("name")) or "user", extra=media)
        return SystemPromptStep(text) if self.role == "system" else MessageStep(text, "harness")

    def _call_steps(self) -> list[Step]:
        run = RunBuilder()
        calls = [_read_call(run, node) for node in self.calls]
        text, extra = self._said()
        calls[0].thought, calls[0].extra = (
            text or None,
            (extra or {}) | (calls[0].extra or {}) or None,
        )
        for call, result in zip(calls, self.results, strict=True):
            call.result = _read_result(result) if result else None
        return [call.step(None) for call in calls]

    def _said(self) -> tuple[str, Json | None]:
        """A reply's words, without its reasoning, which callers keep or drop as they please."""
        texts: list[str] = []
        extra: Json = {}
        for message in self.messages:
            if message.body.get("role") == "assistant":
                content = as_blocks(
                    listed(message.body.get("content") or message.body.get("refusal"))
                )
                texts += (as_text(first(b, "text", "refusal")) for b in content if is_words(b))
                extra |= split_content(list(filter(is_media, content)))[1] or {}
            if message.thinking:
                extra.setdefault("reasoning", []).extend(message.thinking)
        return "\n".join(filter(None, texts)), extra or None


class TurnReader:
    """Reads a list again and again, and does the work for each of its messages once."""

    def __init__(self, *, masked: bool = False) -> None:
        self._masked = masked
        self._style: str | None = None
        self._snapshots: list[Any] = []
        self._read: list[list[Message]] = []
        self._turns: list[Turn] = []

    def turns(self, given: Sequence[Any], style: str | None, adapt: Adapt | None) -> list[Turn]:
        """With a style, a result that answers no call is refused. Without, it is a turn."""
        if not isinstance(given, list | tuple):
            raise InvalidError(f"`messages` must be a list, not {type(given).__name__}.")
        known = self._snapshots if style == self._style else []
        same = len(known) if list(given[: len(known)]) == known else 0
        snapshots, messages = known[:same], self._read[:same]
        for at in range(same, len(given)):
            is_known = at < len(known) and known[at] == given[at]
            now = (known[at], self._read[at]) if is_known else _snapshot(given[at], at, style)
            snapshots.append(now[0])
            messages.append(now[1])
        kept = self._turns[:-1] if same else []
        again = [*self._turns[-1].messages] if same else []
        groups = grouped(chain(again, *messages[same:]))
        if any(group[0].role == "result" for group in groups):  # It may answer an earlier turn.
            kept, groups = [], grouped(chain(*messages), strictly=bool(style))
        made = {turn.messages: turn for turn in self._turns[len(kept) :]}
        self._turns = [
            *kept,
            *(made.get(group) or Turn(group, adapt, masked=self._masked) for group in groups),
        ]
        self._style, self._snapshots, self._read = style, snapshots, messages
        return self._turns


def grouped(messages: Iterable[Message], *, strictly: bool = False) -> list[tuple[Message, ...]]:
    groups: list[list[Message]] = []
    waiting: dict[str | None, list[Message]] = {}
    last: Message | None = None
    for message in messages:
        if message.role != "result":
            if last is None or not _continues(last, message):
                groups.append([])
            groups[-1].append(message)
            waiting.update(dict.fromkeys(map(_call_id, message.calls), groups[-1]))
        elif orphans := [id for id in map(_result_id, message.results) if id not in waiting]:
            if strictly:
                raise InvalidError(
                    f"messages[{message.index}] answers {orphans[0]!r}, which no message"
                    " before it calls."
                )
            groups.append([message])
        else:
            waiting[_result_id(message.results[0])].append(message)
        last = message
    return [tuple(group) for group in groups]


def is_words(block: Json) -> bool:
    return block.get("type", "text") in (*TEXT_TYPES, "refusal")


def _continues(last: Message, message: Message) -> bool:
    """One reply is one message; or in the Responses API, a run of items."""
    if last.role != "reply" or message.role != "reply":
        return False
    if phase := last.body.get("phase"):
        return bool(phase != "final_answer")
    return "role" not in last.body or "role" not in message.body


def _snapshot(given: Any, index: int, style: str | None) -> tuple[Any, list[Message]]:
    """What to compare the caller's message with next time, in case it is changed in place."""
    place = f"messages[{index}]"
    try:
        body = plain(given)
    except RecursionError:
        raise InvalidError(f"{place} holds itself, or is nested too deeply.") from None
    check_message(body, style, place)
    try:
        return body if body == given else deepcopy(given), read(body, index)
    except InvalidError as error:
        raise InvalidError(f"{place}: {error}") from None


def _paired(calls: list[Json], results: list[Json]) -> list[Json | None]:
    """Ids may repeat or be blank, and then the order decides."""
    by_id: dict[str | None, list[Json]] = {}
    for result in reversed(results):
        by_id.setdefault(_result_id(result), []).append(result)
    return [found.pop() if (found := by_id.get(_call_id(call))) else None for call in calls]


def _call_id(call: Json) -> str | None:
    return ident(first(call, "call_id", "id"))


def _result_id(result: Json) -> str | None:
    keys = ("id",) if result.get("type") == "mcp_call" else ()
    return ident(first(result, "tool_call_id", "tool_use_id", "call_id", *keys))


def _output(result: Json) -> Any:
    return first(result, "content", "output")


def _read_call(run: RunBuilder, node: Json) -> Call:
    if "call_id" in node or node.get("type") == "mcp_call":
        return run.call(*responses.call_of(node["type"], node))
    return chat.read_call(run, node)


def _read_result(node: Json) -> Result:
    if "role" in node:
        return chat.message_result(node)
    if node["type"] == "tool_result":
        return chat.block_result(node)
    return responses.output_of(node["type"], node)

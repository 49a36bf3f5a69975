"""How Claude Code's lines relate: copies, the tree of parents, and replies of many lines.

Parallel results, hooks, progress and retries all fork the tree, but only between two prompts. So it
is followed from prompt to prompt: one that goes on from an earlier prompt undoes those between.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from memcli.messages.fields import Json, dig, first, ident, listed
from memcli.messages.usage import added, as_count, counts_in, output_estimate
from memcli.traces.bookmarks import EarlierIds
from memcli.traces.builder import RunBuilder

_DIGIT = re.compile(r"\d")

_RECENT_LINES = 1000
"""How many lines a bookmark knows the place of: more than a compaction keeps."""


def _is_unique(id: object) -> bool:
    """Whether an id looks like a provider's, and not like a counter, a constant or a redaction."""
    return isinstance(id, str) and len(set(id)) >= 8 and _DIGIT.search(id) is not None


class Copies:
    """Notices lines that the file has twice, or that a resumed session writes again."""

    def __init__(self, earlier: EarlierIds) -> None:
        self._earlier = earlier
        self._seen: set[tuple[Any, Any]] = set()
        self._messages: dict[tuple[str, str], tuple[Any, Any, Json]] = {}
        self._replayed: set[str | None] = set()
        self._newest = ""

    def ids(self) -> set[Any]:
        """The uuids, ids and times by which a copy of a line so far would be known."""
        return {uuid for uuid, _ in self._seen} | {id for id, _ in self._messages}

    def state(self) -> list[Any]:
        return [self._newest, list(self._replayed)]

    def restore(self, state: list[Any]) -> None:
        self._newest, self._replayed = state[0], set(state[1])

    def is_new(self, record: Json) -> bool:
        """Whether no earlier line had this one's uuid and time."""
        key = record.get("uuid"), record.get("timestamp")
        if key[0] and key in self._seen:
            return False
        if self._earlier.sums:
            self._earlier.refuse(key[0])
        self._seen.add(key)
        return True

    def original(self, record: Json) -> Any:
        """The uuid of the earlier line that this one replays, if it does."""
        uuid, time = record.get("uuid"), record.get("timestamp")
        message = record.get("message") or record.get("attachment")
        if not (uuid and isinstance(time, str) and isinstance(message, dict)):
            return None
        goes_back = time < self._newest
        if not goes_back:
            self._newest = time
        id = ident(message.get("id"))
        if self._earlier.sums:
            in_replay = goes_back or ident(record.get("parentUuid")) in self._replayed
            self._earlier.refuse(id, time if in_replay else None)
        key = id or time, _content_key(message)
        first, first_time, earlier = self._messages.setdefault(key, (uuid, time, message))
        if earlier is message or earlier.get("content", earlier) != message.get("content", message):
            return None
        # Where times are coarse, the same words at the same time may well have been said twice.
        in_replay = goes_back or ident(record.get("parentUuid")) in self._replayed
        if (in_replay and time == first_time) or (_is_unique(id) and earlier == message):
            self._replayed.add(ident(uuid))
            return first
        return None


def _content_key(message: Json) -> str:
    """A cheap key that tells a line from the others of its response or moment."""
    content = message.get("content")
    if type(content) is list and content and isinstance(block := content[0], dict):
        content = (
            block.get("id")
            or block.get("tool_use_id")
            or block.get("text")
            or block.get("signature")
        )
    return content if type(content) is str else str(message.get("type"))


@dataclass(slots=True, eq=False)
class PromptBranch:
    """A prompt or a compaction, with the lines below it as far as the next."""

    number: int
    steps: list[int] = field(default_factory=list)
    is_idle: bool = True
    """Whether it is a mere local command, such as `/exit`, whose lines are often left behind."""
    is_live: bool = True
    keeps_from: int | None = None
    """For a compaction, the first branch that it kept lines of. A rewind to those leaves it."""


class Tree:
    """The branches of one agent, as its lines' parents link them. It shows what a rewind undid."""

    def __init__(self, earlier: EarlierIds) -> None:
        self._earlier = earlier
        self.live = [PromptBranch(0)]
        self._turns = 0
        self._lines: dict[str | None, tuple[PromptBranch, int, int]] = {}
        """By uuid: the branch, and the numbers of the step before the line and of its last."""
        self._is_linked = False

    def ids(self) -> Iterable[str | None]:
        return self._lines

    def state(self) -> Json:
        recent = list(self._lines.items())[-_RECENT_LINES:]
        branches = {*self.live, *(branch for _, (branch, _, _) in recent)}
        return {
            "turns": [[t.number, t.steps[:], t.is_idle, t.is_live, t.keeps_from] for t in branches],
            "lines": [
                [uuid, branch.number, before, last] for uuid, (branch, before, last) in recent
            ],
            "count": self._turns,
            "is_linked": self._is_linked,
        }

    def restore(self, state: Json) -> None:
        branches = {
            n: PromptBranch(n, steps[:], *rest) for n, steps, *rest in sorted(state["turns"])
        }
        self.live = [branch for branch in branches.values() if branch.is_live]
        self._lines = {
            uuid: (branches[n], before, last) for uuid, n, before, last in state["lines"]
        }
        self._turns, self._is_linked = state["count"], state["is_linked"]

    def branch_above(self, record: Json, *, may_be_root: bool = False) -> PromptBranch:
        """The branch of a line's parent. Where the file does not tell, the latest."""
        parent = record.get("parentUuid", "")
        if parent is None and may_be_root and self._is_linked:
            return self.live[0]
        known = self._lines.get(ident(parent)) or self._line(parent)
        if known is None or not known[0].is_live:
            return self.live[-1]
        self._is_linked = True
        return known[0]

    def add(self, uuid: Any, branch: PromptBranch, before: int, last: int) -> None:
        """Record a line of a branch, which made the steps after `before` up to `last`."""
        if own := ident(uuid):
            self._lines[own] = branch, before, last
        if last > before:
            branch.steps += range(before + 1, last + 1)

    def alias(self, uuid: Any, original: Any) -> None:
        """Let a copy's uuid stand for its original."""
        if (own := ident(uuid)) and (known := self._line(original)):
            self._lines.setdefault(own, known)

    def start(self) -> PromptBranch:
        """Start a new branch."""
        self._turns += 1
        self.live.append(PromptBranch(self._turns))
        return self.live[-1]

    def go_back(self, branch: PromptBranch) -> list[int]:
        """Go on from this branch. Returns the steps that are undone by that."""
        later: list[PromptBranch] = []
        while self.live[-1] is not branch:
            later.append(self.live.pop())
        if len(later) == 1 and (first := later[0].keeps_from) is not None:
            # `/compact` is echoed after its summary, yet under the line before it.
            later[0].keeps_from = min(first, branch.number)
        for each in reversed(later):
            each.is_live = each.keeps_from is not None and each.keeps_from <= branch.number
            if each.is_live:
                self.live.append(each)
        gone = [each for each in later if not each.is_live]
        if all(each.is_idle for each in gone):
            return []
        return [number for each in gone for number in each.steps]

    def compact(self, metadata: Any) -> list[int]:
        """Start a compaction's branch. Returns the steps that it kept."""
        kept = self._known(listed(dig(metadata, "preservedMessages", "uuids")))
        if not kept:
            ends = (dig(metadata, "preservedSegment", end) for end in ("headUuid", "tailUuid"))
            if len(found := self._known(list(ends))) == 2:
                kept = [(found[0][0], found[0][1], found[1][2])]
        branch = self.start()
        branch.is_idle = False
        branch.keeps_from = min((each.number for each, _, _ in kept), default=branch.number)
        return [number for _, before, last in kept for number in range(before + 1, last + 1)]

    def _known(self, uuids: list[Any]) -> list[tuple[PromptBranch, int, int]]:
        return [line for uuid in uuids if (line := self._line(uuid))]

    def _line(self, uuid: Any) -> tuple[PromptBranch, int, int] | None:
        if (line := self._lines.get(ident(uuid))) is None:
            self._earlier.refuse(ident(uuid))
        return line


@dataclass(slots=True, eq=False)
class _ReplyLines:
    """One response of the model, which Claude Code writes as a line for each block."""

    id: str | None
    request_id: str | None
    model: Any
    after: int
    """The number of the step before it."""
    time: datetime | None
    usage: Json | None = None
    """The counts on its line with the most output. The others were written while it streamed."""
    line: int = 0
    output: int = -1
    prompt_size: int | None = None
    miss_reason: Any = None
    characters: int = 0
    """How much the model wrote in it."""
    has_stopped: bool = False
    """Whether a line has a `stop_reason`. Until then, its output count is a placeholder."""

    def counts(self) -> Json:
        counts = counts_in(self.usage or {}) | {"miss_reason": self.miss_reason}
        if not self.has_stopped and self.output >= 0:
            counts["output_estimate"] = output_estimate(self.output, self.characters)
        return counts

    def ids(self) -> tuple[str, str | None]:
        """The ids that it shares with its later lines, and with any reply of the same `key`."""
        return (self.id or "")[-24:], self.request_id and self.request_id[-24:]

    def key(self) -> str | None:
        """Its request's key, by the message's id if it can: `/btw` copies get a new request id."""
        for id in (self.id, self.request_id):
            if id and _is_unique(id):
                return f"{id[-24:]}:{self.prompt_size}"
        if self.time is None:
            return None
        return f"{self.id!s:.24}:{self.prompt_size}:{self.time.timestamp()}"


class Replies:
    """Joins the model's lines of one run into responses, and keeps their token counts."""

    def __init__(self, builder: RunBuilder) -> None:
        self.all: list[_ReplyLines] = []
        self.uncounted: list[int] = []
        """The lines that have no count of their output."""
        self.is_answered = False
        """Whether a result or a prompt has come since the model's last line."""
        self._builder = builder

    def join(self, record: Json) -> _ReplyLines:
        """Add a line of the model's to its response, and have the builder continue that."""
        builder, message = self._builder, record["message"]
        id, request_id = ident(message.get("id")), ident(record.get("requestId"))
        usage = message.get("usage")
        if not isinstance(usage, dict):
            usage = None
        if not self._goes_on(id, request_id, usage):
            if id:
                builder.respond()
            self.all.append(
                _ReplyLines(id, request_id, message.get("model"), builder.last, builder.time)
            )
        reply, self.is_answered = self.all[-1], False
        if id:
            builder.resume(reply)
        self._count(reply, usage)
        reply.characters += sum(map(_length, listed(message.get("content"))))
        reply.has_stopped |= bool(message.get("stop_reason"))
        if diagnostics := message.get("diagnostics"):
            reply.miss_reason = dig(diagnostics, "cache_miss_reason", "type")
        return reply

    def add_requests(
        self, inherited: int, repeated: Container[tuple[str | None, int | None]]
    ) -> None:
        """Add the requests, except those of the first `inherited` steps and those `repeated`."""
        builder = self._builder
        for reply in self.all:
            if (
                reply.usage
                and reply.after >= inherited
                and (reply.id, reply.prompt_size) not in repeated
            ):
                builder.time, builder.reading.line = reply.time, reply.line
                builder.request(reply.counts(), reply.model, key=reply.key(), after=reply.after)

    def _goes_on(self, id: str | None, request_id: str | None, usage: Json | None) -> bool:
        if not self.all or (reply := self.all[-1]).id != id:
            return False
        if request_id and reply.request_id and request_id != reply.request_id:
            return False
        if id and not self.is_answered:
            return True
        # A result may come while the response still streams. But relays and scrubbers give all
        # responses one id, and then only the size of the prompt tells them apart.
        size = _prompt_size(usage)
        if size and reply.prompt_size:
            return size == reply.prompt_size and bool(id or not self.is_answered)
        return _is_unique(request_id or id)

    def _count(self, reply: _ReplyLines, usage: Json | None) -> None:
        line = self._builder.reading.line
        output = as_count(usage.get("output_tokens")) if usage else None
        if output is None:
            self.uncounted.append(line)
            output = -1
        if usage and (output > reply.output or (output == reply.output and not reply.prompt_size)):
            reply.usage, reply.line, reply.output = usage, line, output
            reply.prompt_size = _prompt_size(usage)


def _length(block: Any) -> int:
    """The characters that the model wrote in a block: its words, or a call's arguments."""
    if not isinstance(block, dict):
        return 0
    given = block.get("input")
    texts = given.values() if isinstance(given, dict) else (first(block, "text", "thinking"),)
    return sum(len(str(each)) for each in texts if each)


def _prompt_size(usage: Json | None) -> int | None:
    if not usage:
        return None
    cached = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return as_count(added(usage.get("input_tokens"), *cached))

"""The model's responses, each of which spans several lines, and the requests that they tell of."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from memcli.messages.builder import RunBuilder
from memcli.messages.content import Json, ident
from memcli.messages.usage import added, as_count, counts_in
from memcli.traces.readers.claude_code.copies import is_unique


@dataclass(slots=True, eq=False)
class Reply:
    id: str | None
    request_id: str | None
    model: Any
    after: int
    """The number of the step before it."""
    time: datetime | None
    usage: Json | None = None
    """That of its line with the most output. The others were written while it streamed."""
    line: int = 0
    output: int = -1
    prompt_size: int | None = None

    def ids(self) -> tuple[str, str | None]:
        """What it shares with its later lines, and with any reply of the same `key`."""
        return (self.id or "")[-24:], self.request_id and self.request_id[-24:]

    def key(self) -> str | None:
        """Without the request's id where that can be helped, as `/btw` copies get a new one."""
        for id in (self.id, self.request_id):
            if id and is_unique(id):
                return f"{id[-24:]}:{self.prompt_size}"
        if self.time is None:
            return None
        return f"{self.id!s:.24}:{self.prompt_size}:{self.time.timestamp()}"


class Replies:
    """Those of one run."""

    def __init__(self, run: RunBuilder) -> None:
        self.all: list[Reply] = []
        self.uncounted: list[int] = []
        """The lines that have no count of their output."""
        self.is_answered = False
        """Whether a result or a prompt has come since the model's last line."""
        self._run = run

    def join(self, record: Json) -> Reply:
        """Add a line of the model's to its response, and have the run go on with that."""
        run, message = self._run, record["message"]
        id, request_id = ident(message.get("id")), ident(record.get("requestId"))
        usage = message.get("usage")
        if not isinstance(usage, dict):
            usage = None
        if not self._goes_on(id, request_id, usage):
            if id:
                run.respond()
            self.all.append(Reply(id, request_id, message.get("model"), run.last, run.time))
        reply, self.is_answered = self.all[-1], False
        if id:
            run.resume(reply)
        self._count(reply, usage)
        return reply

    def tell(self, inherited: int, told: Container[tuple[str | None, int | None]]) -> None:
        """Tell the requests, but for those of the first `inherited` steps and those in `told`."""
        run = self._run
        for reply in self.all:
            if (
                reply.usage
                and reply.after >= inherited
                and (reply.id, reply.prompt_size) not in told
            ):
                run.time, run.reading.line = reply.time, reply.line
                run.request(counts_in(reply.usage), reply.model, key=reply.key(), after=reply.after)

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
        return is_unique(request_id or id)

    def _count(self, reply: Reply, usage: Json | None) -> None:
        line = self._run.reading.line
        output = as_count(usage.get("output_tokens")) if usage else None
        if output is None:
            self.uncounted.append(line)
            output = -1
        if usage and (output > reply.output or (output == reply.output and not reply.prompt_size)):
            reply.usage, reply.line, reply.output = usage, line, output
            reply.prompt_size = _prompt_size(usage)


def _prompt_size(usage: Json | None) -> int | None:
    if not usage:
        return None
    cached = usage.get("cache_read_input_tokens"), usage.get("cache_creation_input_tokens")
    return as_count(added(usage.get("input_tokens"), *cached))

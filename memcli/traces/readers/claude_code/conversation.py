"""The lines of one agent, a session's own or a sub-agent, as steps."""

from __future__ import annotations

import re
from typing import Any

from memcli.log.runs import NeedsWholeFile, Run
from memcli.messages.builder import RunBuilder
from memcli.messages.chat import block_result, read_blocks, split_results
from memcli.messages.content import (
    Json,
    Result,
    dig,
    first,
    flag,
    ident,
    listed,
    tagged,
    text_of,
    word,
)
from memcli.messages.earlier import EarlierIds
from memcli.messages.injected import rejection, voices
from memcli.traces.readers.claude_code.lines import Copies, PromptBranch, Replies, Tree

_AGENT_ID = re.compile(r"^agentId: (\w+)", re.MULTILINE)


class AgentReader:
    def __init__(self, builder: RunBuilder, earlier: EarlierIds) -> None:
        self.builder, self.run = builder, builder.run
        self.replies = Replies(builder)
        self.inherited = 0
        """How many steps, from the first, are a copy of the session that this one forked from."""
        self._tree = Tree(earlier)
        self._copies = Copies(earlier)
        self._correction: tuple[int, str] | None = None

    def ids(self) -> set[Any]:
        """All by which a later line could refer to one so far, or be a copy of it."""
        replies = (id for reply in self.replies.all for id in reply.ids())
        return self._copies.ids().union(self._tree.ids(), replies)

    def state(self) -> Json | None:
        replies, run = self.replies.all, self.builder.state(self.inherited)
        # A request is told at the end, and so would follow marks that are yet to come.
        if not run or (replies and replies[-1].after >= self.builder.last):
            return None
        return {"run": run, "tree": self._tree.state(), "copies": self._copies.state()}

    def restore(self, state: Json) -> None:
        self.builder.restore(state["run"])
        self._tree.restore(state["tree"])
        self._copies.restore(state["copies"])

    def read(self, kind: str, record: Json) -> None:
        if self.run.start.is_all:
            raise NeedsWholeFile
        builder, tree, uuid = self.builder, self._tree, record.get("uuid")
        if original := self._copies.original(record):
            tree.alias(uuid, original)
            return
        builder.at(record.get("timestamp"))
        before = builder.last
        if kind == "assistant":
            turn = tree.turn_above(record)
            turn.is_idle &= record["message"].get("model") == "<synthetic>"
            before = self._read_assistant(record)
        elif kind == "user":
            turn = self._read_user(record)
        elif kind == "system" and word(record.get("subtype")) == "compact_boundary":
            turn = self._read_boundary(first(record, "compactMetadata", "compact_metadata"))
        else:
            turn = tree.turn_above(record, may_be_root=kind == "attachment")
            self._read_attachment(record)
        tree.add(uuid, turn, before, builder.last)
        if record.get("forkedFrom") or record.get("requestSessionId"):
            self._note_fork(record)

    def link(self, record: Json) -> None:
        """Take in a line that says nothing, but may be another's parent."""
        self._tree.add(record.get("uuid"), self._tree.turn_above(record), 0, 0)

    def locate(self, record: Json) -> None:
        """The project is the folder in which the agent started, and the branch its latest."""
        if not self.run.project and isinstance(folder := record.get("cwd"), str):
            self.run.project = folder or None
        if (branch := record.get("gitBranch")) and branch != "HEAD" and isinstance(branch, str):
            self.run.branch = branch

    def build(self) -> Run:
        self.builder.at(None)
        self.builder.mark("inherit", range(1, self.inherited + 1), after=self.inherited)
        self.run.model = next((ident(reply.model) for reply in reversed(self.replies.all)), None)
        return self.builder.build()

    def _note_fork(self, record: Json) -> None:
        # `/branch` marks each line that it copies, and `--fork-session` only the model's.
        origin, asked_in = record.get("forkedFrom"), record.get("requestSessionId")
        if origin or asked_in != record.get("sessionId"):
            if self.run.start.steps:
                raise NeedsWholeFile
            self.inherited = self.builder.last
            self._tree.alias(dig(origin, "messageUuid"), record.get("uuid"))

    def _read_assistant(self, record: Json) -> int:
        """Returns the number of the step before the response."""
        message, before = record["message"], self.builder.last
        if message.get("model") != "<synthetic>":
            content = message["content"]
            before = self.replies.join(record).after
            read_blocks(self.builder, content)
        elif flag(record.get("isApiErrorMessage")):
            self.builder.notice(text_of(message["content"]))
        return before

    def _read_boundary(self, metadata: Any) -> PromptBranch:
        size = dig(metadata, "preTokens") or dig(metadata, "pre_tokens")
        self.builder.compaction("", tokens_before=size)
        self.builder.mark("keep", self._tree.compact(metadata))
        return self._tree.live[-1]

    def _read_attachment(self, record: Json) -> None:
        if word(dig(record, "attachment", "type")) == "queued_command":
            self._read_prompt(record["attachment"].get("prompt"), record["attachment"])
        elif rendered := record.get("rendered"):
            parts = (dig(part, "content") or part for part in listed(rendered))
            self.builder.notice("\n".join(map(text_of, parts)))

    def _read_user(self, record: Json) -> PromptBranch:
        results, rest = split_results(record["message"]["content"])
        turn, self.replies.is_answered = self._tree.live[-1], True
        if results:
            self._read_results(results, record.get("toolUseResult"))
        if flag(record.get("isCompactSummary")):
            self.builder.summarize(text_of(rest))
            return turn
        if not results:
            turn = self._tree.turn_above(record, may_be_root=True)
            # Only a user rewinds, and no user talks to a sub-agent.
            if not (flag(record.get("isMeta")) or self.run.parent_key):
                self.builder.mark("undo", self._tree.go_back(turn))
                turn = self._tree.start()
                turn.is_idle = all(voice != "user" for voice, _ in voices(text_of(rest)))
        if rest:
            self._read_prompt(rest, record)
        return turn

    def _read_results(self, blocks: list[Json], details: Any) -> None:
        builder = self.builder
        for block in blocks:
            result = block_result(block)
            if len(blocks) == 1 and isinstance(details, dict):
                _read_details(builder, details, result)
            words = rejection(result.error) if result.error else None
            if words is not None:
                result.state = "rejected"
            call = builder.result(block.get("tool_use_id"), result)
            if call and call.request is not None and not result.task_id:
                result.task_id = next(reversed(_AGENT_ID.findall(result.output or "")), None)
            # One answer of the user's may reject several parallel calls.
            if words and self._correction != (correction := (len(self.replies.all), words)):
                self._correction = correction
                builder.user(words)

    def _read_prompt(self, content: Any, record: Json) -> None:
        text, builder = text_of(content), self.builder
        if text.startswith("<task-notification>"):
            head = text.partition("<result>")[0]
            news = tagged(head, "task-id"), tagged(head, "status"), tagged(text, "result")
            if builder.pairing.settle(*news):
                return
        origin = word(dig(record, "origin", "kind"))
        injected = flag(record.get("isMeta")) or origin == "task-notification"
        builder.user(content, peer="parent" if self.run.parent_key else "user", injected=injected)


def _read_details(builder: RunBuilder, details: Json, result: Result) -> None:
    """What the harness noted beside a result about a sub-agent."""
    result.task_id = ident(details.get("agentId"))
    if word(details.get("status")) == "async_launched":
        result.state = "working"
    if isinstance(task := details.get("task"), dict):
        builder.pairing.settle(
            task.get("task_id"), task.get("status"), first(task, "result", "output")
        )

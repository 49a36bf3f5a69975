"""Claude Code's session files, and those of its sub-agents.

`_Reader.read` finds the agent that a line belongs to, and `_AgentReader.read` reports the line to
that agent's `RunBuilder`. `lines.py` has how lines relate: copies, rewinds and split replies.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from memcli.calls.results import rejection
from memcli.log.runs import NeedsWholeFile, Run, Start
from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, flag, ident, listed, tagged, word
from memcli.messages.tool_calls import OpenCall, Result, block_result
from memcli.steps import ANSWERS, TaskStep
from memcli.traces.bookmarks import EarlierIds, feed_with_bookmarks
from memcli.traces.builder import RunBuilder
from memcli.traces.format import Format, Reading, Record, objects_in
from memcli.traces.injected import COMMAND_STARTS, split_by_author
from memcli.traces.prompt_parts import parts_of_attachment, parts_of_request, with_the_rest
from memcli.traces.providers import read_blocks, split_results
from memcli.traces.readers.claude_code.lines import Copies, PromptBranch, Replies, Tree
from memcli.values import as_text

_TITLES = {"custom-title": "customTitle", "ai-title": "aiTitle", "summary": "summary"}
"""Record types that name the session, the best first, and the field that holds the name."""
_BOOKKEEPING = frozenset(
    {
        "agent-color",
        "agent-name",
        "agent-setting",
        "api-request",
        "api-request-blob",
        "api-request-route",
        "atis-latch",
        "attribution-snapshot",
        "bridge-session",
        "content-replacement",
        "file-history-delta",
        "file-history-snapshot",
        "last-prompt",
        "mode",
        "permission-mode",
        "pr-link",
        "queue-operation",
        "rate_limit_event",
        "tag",
        "tools-used",
        "worktree-state",
    }
)
_REPEATS = frozenset({"cost-state", "result", "stream_event"})
"""Record types whose token counts repeat or add up those of the replies."""

_ENVIRONMENT = frozenset({"environment", "model", "session_context"})
"""The types of the attachments that carry on the system prompt."""

_AGENT_ID = re.compile(r"^agentId: (\w+)", re.MULTILINE)


def detect(head: Sequence[Record]) -> bool:
    """Whether these are Claude Code's lines. Look-alikes have calls and thoughts as own lines."""
    kinds = {word(record.get("type")) for record in objects_in(head)}
    return kinds.isdisjoint(("tool_call", "thinking")) and any(map(_is_own, objects_in(head)))


def _is_own(record: Json) -> bool:
    kind = word(record.get("type"))
    if kind in ("user", "assistant"):
        return isinstance(record.get("message"), dict) and "content" in record["message"]
    return "leafUuid" in record or kind in ("file-history-snapshot", "queue-operation")


def read(records: Iterable[Record], reading: Reading) -> list[Run]:
    reader = _Reader(reading)
    feed_with_bookmarks(records, reading, reader)
    return reader.finish()


class _Reader:
    """Reads a file, which may hold several sessions and their sub-agents."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._earlier = EarlierIds(reading.since.state["ids"] if reading.since else "")
        self._main = _AgentReader(RunBuilder(reading), self._earlier)
        self._runs = [self._main]
        self._sessions: dict[str, _AgentReader] = {}
        self._agents: dict[str, _AgentReader] = {}
        self._chains: dict[Any, str] = {}
        """The sub-agent that each of its lines belongs to, where the lines do not say."""
        self._titles: dict[str, dict[str, str | None]] = {}
        """The titles, by run and kind. One from before a bookmark is None: the store has it."""
        self._copies = Copies(self._earlier)
        self._has_usage = False

    @property
    def replies(self) -> int:
        return len(self._lead.replies.all)

    @property
    def _lead(self) -> _AgentReader:
        """The run that goes on after a bookmark: in a sub-agent's own file, the sub-agent."""
        return self._runs[0] if not self._runs[0].builder.is_empty else self._runs[-1]

    def reply_in(self, record: Json) -> str | None:
        if record.get("type") != "assistant" or dig(record, "message", "model") == "<synthetic>":
            return None
        return ident(dig(record, "message", "id")) or ""

    def state(self) -> Json | None:
        lead = self._lead.state()
        if not lead or self._chains or len(self._runs) > len(self._agents) + 1:
            return None
        titles = self._titles.get(self._main.run.key, {})
        ids = self._copies.ids().union(*(each.ids() for each in self._runs))
        return {
            "lead": lead,
            "ids": self._earlier.packed_with(ids),
            "sessions": list(self._sessions),
            "agents": list(self._agents),
            "steps": [each.run.start.steps or each.builder.last for each in self._runs],
            "titles": [kind for kind, title in titles.items() if title != ""],
            "has_usage": self._any_usage(),
            "uncounted": [line for each in self._runs for line in each.replies.uncounted],
        }

    def restore(self, state: Json) -> None:
        self._sessions = dict.fromkeys(state["sessions"], self._main)
        for agent_id in state["agents"]:
            self._agent(agent_id, None)
        for each, steps in zip(self._runs, state["steps"], strict=True):
            each.run.start = Start(steps, is_all=True)
        (self._main if state["steps"][0] else self._runs[-1]).restore(state["lead"])
        self._titles[self._main.run.key] = dict.fromkeys(state["titles"])
        self._has_usage, self._main.replies.uncounted = state["has_usage"], state["uncounted"][:]

    def read(self, record: Json) -> None:
        kind = word(record["type"])
        if kind in ("user", "assistant", "system", "attachment"):
            if self._copies.is_new(record):
                agent = self._reader_of(record)
                agent.locate(record)
                agent.read(kind, record)
        elif kind == "progress":
            self._main.link(record)
            self._read_progress(record)
        elif kind == "api-request-shape":
            agent = self._runs[-1] if self._main.builder.is_empty else self._main
            agent.read_shape(record.get("shape"))
        elif kind in _TITLES:
            title = as_text(record[_TITLES[kind]])
            if self._reading.since and not title:
                raise NeedsWholeFile  # The next best may lie before the bookmark.
            self._titles.setdefault(self._main.run.key, {})[kind] = title
        elif kind not in _REPEATS:
            unknown = None if kind in _BOOKKEEPING else kind or "untyped"
            self._reading.pass_over(record, unknown=unknown)

    def finish(self) -> list[Run]:
        if self._reading.since:
            replies = (reply for each in self._runs for reply in each.replies.all)
            self._earlier.refuse(*(id for reply in replies for id in reply.ids()))
        self._add_requests()
        runs = [each.build() for each in self._runs]
        for run in runs:
            titles = self._titles.get(run.key, {})
            run.title = next((titles[kind] for kind in _TITLES if titles.get(kind, "") != ""), None)
        return runs

    def _add_requests(self) -> None:
        """Add the requests last, when each response's fullest line and a fork's start are known."""
        # A side chain, such as that of `/btw`, repeats responses of its parent.
        own = (
            reply for each in self._runs if not each.run.parent_key for reply in each.replies.all
        )
        parents = {(reply.id, reply.prompt_size) for reply in own if reply.id}
        for each in self._runs:
            each.replies.add_requests(each.inherited, parents if each.run.parent_key else ())
        if self._any_usage():
            lines = (line for each in self._runs for line in each.replies.uncounted)
            bad = {*self._reading.bad_counts, *((line, "output_tokens") for line in lines)}
            self._reading.bad_counts = sorted(bad)

    def _any_usage(self) -> bool:
        return self._has_usage or any(r.usage for each in self._runs for r in each.replies.all)

    def _reader_of(self, record: Json) -> _AgentReader:
        session = ident(record.get("sessionId") or record.get("session_id"))
        if flag(record.get("isSidechain")) or record.get("parent_tool_use_id"):
            return self._agent(self._agent_id(record), session)
        if session and session != self._main.run.trace_id:
            self._enter(session, record)
        return self._main

    def _enter(self, session: str, record: Json) -> None:
        # A resumed session goes on under a new id. Only a fresh chain of lines is another run.
        fresh = not (record.get("parentUuid") or record.get("logicalParentUuid"))
        if session not in self._sessions and fresh and self._main.builder.has_responded:
            self._main = _AgentReader(RunBuilder(self._reading, session), self._earlier)
            self._runs.append(self._main)
        self._main = self._sessions.setdefault(session, self._main)
        self._main.run.trace_id = session

    def _agent_id(self, record: Json) -> str:
        if stated := ident(first(record, "agentId", "parent_tool_use_id")):
            return stated
        own, parent = record.get("uuid"), record.get("parentUuid")
        latest = next(reversed(self._agents), None) if parent else None
        self._chains[own] = self._chains.get(parent) or latest or str(own)
        return self._chains[own]

    def _agent(self, agent_id: str, session: str | None) -> _AgentReader:
        if agent_id not in self._agents:
            agent = self._agents[agent_id] = _AgentReader(
                RunBuilder(self._reading, f"agent-{agent_id}"), self._earlier
            )
            agent.run.trace_id, agent.run.parent_trace_id = agent_id, session
            agent.run.parent_key = self._sessions.get(session or "", self._main).run.key
            self._runs.append(agent)
        return self._agents[agent_id]

    def _read_progress(self, record: Json) -> None:
        data = record.get("data")
        if (
            data
            and word(data.get("type")) == "agent_progress"
            and self._copies.is_new(data["message"])
        ):
            agent_id = ident(data.get("agentId") or record.get("parentToolUseID")) or "agent"
            agent = self._agent(agent_id, ident(record.get("sessionId")))
            agent.locate(record)
            agent.read(word(data["message"]["type"]), data["message"])


class _AgentReader:
    """Reads the lines of one agent, a session's own or a sub-agent, into one run."""

    def __init__(self, builder: RunBuilder, earlier: EarlierIds) -> None:
        self.builder, self.run = builder, builder.run
        self.replies = Replies(builder)
        self.inherited = 0
        """How many steps, from the first, are a copy of the session that this one forked from."""
        self._tree = Tree(earlier)
        self._copies = Copies(earlier)
        self._correction: tuple[int, str] | None = None
        self._is_scheduled = False
        """Whether a scheduled task has fired, so that the next prompt is that task's."""

    def ids(self) -> set[Any]:
        """Every id by which a later line could refer to one so far, or be a copy of it."""
        replies = (id for reply in self.replies.all for id in reply.ids())
        return self._copies.ids().union(self._tree.ids(), replies)

    def state(self) -> Json | None:
        replies, saved = self.replies.all, self.builder.state(self.inherited)
        # A request is added at the end, and so would follow marks that are yet to come.
        if not saved or (replies and replies[-1].after >= self.builder.last):
            return None
        return {"run": saved, "tree": self._tree.state(), "copies": self._copies.state()}

    def restore(self, state: Json) -> None:
        self.builder.restore(state["run"])
        self._tree.restore(state["tree"])
        self._copies.restore(state["copies"])

    def read(self, kind: str, record: Json) -> None:
        """Report a line to the builder, and note its place in the tree of lines, for rewinds."""
        if self.run.start.is_all:
            raise NeedsWholeFile
        builder, tree, uuid = self.builder, self._tree, record.get("uuid")
        if original := self._copies.original(record):
            tree.alias(uuid, original)
            return
        builder.at(record.get("timestamp"))
        before = builder.last
        if kind == "assistant":
            branch = tree.branch_above(record)
            branch.is_idle &= record["message"].get("model") == "<synthetic>"
            before, self._is_scheduled = self._read_assistant(record), False
        elif kind == "user":
            branch = self._read_user(record)
        elif kind == "system" and word(record.get("subtype")) == "compact_boundary":
            branch = self._read_boundary(first(record, "compactMetadata", "compact_metadata"))
        else:
            branch = tree.branch_above(record, may_be_root=kind == "attachment")
            self._is_scheduled |= record.get("subtype") == "scheduled_task_fire"
            self._read_attachment(record)
            if kind == "system":
                builder.reading.pass_over(record)
        tree.add(uuid, branch, before, builder.last)
        if record.get("forkedFrom") or record.get("requestSessionId"):
            self._note_fork(record)

    def read_shape(self, shape: Any) -> None:
        """Note the system prompt and the tools of the requests to come."""
        parts = parts_of_request(text_of(dig(shape, "system")), dig(shape, "tools"))
        self.builder.note_parts("prompt", parts)

    def link(self, record: Json) -> None:
        """Note a line that makes no step, but may be another's parent."""
        self._tree.add(record.get("uuid"), self._tree.branch_above(record), 0, 0)

    def locate(self, record: Json) -> None:
        """Note the project, which is the agent's first folder, and its latest branch."""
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
        """Read a line of the model's. Returns the number of the step before its response."""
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
        builder, attachment = self.builder, record.get("attachment")
        kind = word(dig(attachment, "type"))
        if kind == "queued_command":
            self._read_prompt(record["attachment"].get("prompt"), record["attachment"])
            return
        blocks = (dig(block, "content") or block for block in listed(record.get("rendered")))
        text, parts = "\n".join(map(text_of, blocks)), parts_of_attachment(attachment)
        if not text.strip():  # Older versions record what was attached, but not how it was worded.
            builder.note_parts("attach", parts)
            return
        builder.notice(text)
        if parts or kind in _ENVIRONMENT:
            builder.note_parts("label", with_the_rest(parts, text))

    def _read_user(self, record: Json) -> PromptBranch:
        results, rest = split_results(record["message"]["content"])
        branch, self.replies.is_answered = self._tree.live[-1], True
        if results:
            self._read_results(results, record)
        if flag(record.get("isCompactSummary")):
            self.builder.summarize(text_of(rest))
            return branch
        if not results:
            branch = self._tree.branch_above(record, may_be_root=True)
            # Only a user rewinds, and no user talks to a sub-agent.
            if not (flag(record.get("isMeta")) or self.run.parent_key):
                self.builder.mark("undo", self._tree.go_back(branch))
                branch = self._tree.start()
                text = text_of(rest)
                branch.is_idle = text.startswith(COMMAND_STARTS) or all(
                    author != "user" for author, _ in split_by_author(text)
                )
        if rest:
            self._read_prompt(rest, record)
        return branch

    def _read_results(self, blocks: list[Json], record: Json) -> None:
        builder, details = self.builder, record.get("toolUseResult")
        may_be_veto = word(record.get("toolDenialKind")) in ("", "user-rejected")
        for block in blocks:
            result = block_result(block)
            if len(blocks) == 1 and isinstance(details, dict):
                _read_details(builder, details, result)
            words = rejection(result.error) if result.error and may_be_veto else None
            if words is not None:
                result.state = "rejected"
            call = builder.result(block.get("tool_use_id"), result)
            if call and call.request is not None and not result.task_id:
                result.task_id = next(reversed(_AGENT_ID.findall(result.output or "")), None)
            # One answer of the user's may reject several parallel calls.
            if words and self._correction != (correction := (len(self.replies.all), words)):
                self._correction = correction
                builder.user(words)
            if call and not result.error and (answers := _answers(call, result, details)):
                extra = {ANSWERS: call.call_id}
                builder.add(TaskStep(answers, "user", timestamp=builder.time, extra=extra))

    def _read_prompt(self, content: Any, record: Json) -> None:
        text, builder = text_of(content), self.builder
        if text.startswith("<task-notification>"):
            head = text.partition("<result>")[0]
            news = tagged(head, "task-id"), tagged(head, "status"), tagged(text, "result")
            if builder.pairing.settle(*news):
                return
        injected, self._is_scheduled = self._is_injected(record), False
        builder.user(content, peer="parent" if self.run.parent_key else "user", injected=injected)

    def _is_injected(self, record: Json) -> bool:
        """Whether a prompt's line says that a program wrote it, and not the user or the parent."""
        if flag(record.get("isMeta")):
            return True
        if origin := word(dig(record, "origin", "kind")):
            return origin != "human" and not (origin == "coordinator" and self.run.parent_key)
        source = word(record.get("promptSource") or record.get("commandMode"))
        return source in ("system", "task-notification") or (
            self._is_scheduled and source not in ("typed", "queued", "prompt")
        )


def _answers(call: OpenCall, result: Result, details: Any) -> str:
    """What the user answered, if the call asked them questions."""
    if not call.name.endswith("AskUserQuestion"):
        return ""
    if not isinstance(given := dig(details, "answers"), dict):
        # Conductor has a tool of its own, whose result numbers the answers.
        heading, _, answers = (result.output or "").partition("\n")
        return answers.strip() if heading == "User responses:" else ""
    return "\n".join(f'Answer to "{asked}": {as_text(said)}' for asked, said in given.items())


def _read_details(builder: RunBuilder, details: Json, result: Result) -> None:
    """Read what the harness noted about a sub-agent beside a result."""
    result.task_id = ident(details.get("agentId"))
    if word(details.get("status")) == "async_launched":
        result.state = "working"
    if isinstance(task := details.get("task"), dict):
        builder.pairing.settle(
            task.get("task_id"), task.get("status"), first(task, "result", "output")
        )


FORMAT = Format("claude_code", detect, read)

"""Invented Claude Code and Codex transcripts, for the tests and the benchmarks."""

import json
import random
from datetime import UTC, datetime, timedelta

from tests.programs import write_trace

TIME = "2026-02-03T09:00:00.000Z"


class ClaudeLines:
    """A builder of Claude Code's lines, each of which names the one before it as its parent."""

    def __init__(self, session, **common):
        self.parent = None
        self._common = {"sessionId": session, "timestamp": TIME} | common
        self._count = 0

    def line(self, kind, **fields):
        uuid = f"{self._common.get('agentId', '')}{self._count:036}"
        line = {"type": kind, "uuid": uuid, "parentUuid": self.parent} | self._common | fields
        self.parent, self._count = line["uuid"], self._count + 1
        return line

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def assistant(self, content, message=None, **fields):
        """`message` has the fields that go beside the content, such as `id` and `usage`."""
        message = {"role": "assistant", **(message or {}), "content": content}
        return self.line("assistant", message=message, **fields)

    def boundary(self, metadata, **fields):
        """Return the line that starts a compaction. The chain of parents starts afresh there."""
        self.parent = None
        return self.line("system", subtype="compact_boundary", compactMetadata=metadata, **fields)


def use(id, name="Bash", **arguments):
    return [{"type": "tool_use", "id": id, "name": name, "input": arguments}]


def result(id, text):
    return [{"type": "tool_result", "tool_use_id": id, "content": text}]


def claude_lines(session, *contents, agent=None):
    """Yield a line for each content, from the user and the model by turns."""
    lines = ClaudeLines(session, **({"isSidechain": True, "agentId": agent} if agent else {}))
    for number, content in enumerate(contents):
        yield lines.assistant(content) if number % 2 else lines.user(content)


def claude_transcript(folder, session, rule, *more, agent=None, output="ok"):
    name = f"{session}/subagents/agent-{agent}" if agent else session
    contents = rule, use("t1", command="cat a.txt"), result("t1", output), *more
    lines = claude_lines(session, *contents, agent=agent)
    return write_trace(folder / "claude" / "projects" / "-shop" / f"{name}.jsonl", lines)


def codex_transcript(folder, thread, rule, output="ok"):
    """Write a short Codex session that ends on a compaction which keeps nothing."""
    said = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": rule}]}
    call = {"name": "exec_command", "arguments": '{"cmd": "cat a.txt"}', "call_id": "c1"}
    records = [
        ("session_meta", {"id": thread}),
        ("response_item", said),
        ("response_item", {"type": "function_call"} | call),
        ("response_item", {"type": "function_call_output", "call_id": "c1", "output": output}),
        ("compacted", {"message": "A file was read.", "replacement_history": []}),
    ]
    path = folder / "codex/sessions/2026/02/03" / f"rollout-2026-02-03T09-00-00-{thread}.jsonl"
    return write_trace(path, ({"timestamp": TIME, "type": k, "payload": p} for k, p in records))


class _Writer:
    """A random session, full of lines that refer to earlier ones.

    Each method without an underscore, apart from `text`, writes one kind of event.
    """

    def __init__(self, seed):
        self._draw, self._count, self.lines = random.Random(seed), 0, []

    def _id(self, prefix=""):
        return f"{prefix}{self._draw.getrandbits(96):024x}"

    def _time(self):
        self._count += 1
        return (datetime(2026, 1, 5, tzinfo=UTC) + timedelta(seconds=self._count)).isoformat()

    def _words(self):
        return f"Private words {self._draw.randrange(6)}."

    def _some(self, items):
        return self._draw.sample(items, min(len(items), self._draw.randint(1, 2)))

    def bad_line(self):
        self.lines.append(self._draw.choice(["noise", '{"type": "user", "mess', '{"type": "odd"}']))

    def text(self):
        lines = (line if isinstance(line, str) else json.dumps(line) for line in self.lines)
        return "".join(f"{line}\n" for line in lines).encode()


class ClaudeCode(_Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self._claude = ClaudeLines("s")
        self._uuids, self._open, self._agents = [], [], []
        self.prompt()

    def _line(self, build, *arguments, **fields):
        self._uuids.append(self._id())
        place = {"cwd": f"/Private/{self._count}", "gitBranch": f"Private-{self._count // 9}"}
        fields |= place | {"uuid": self._uuids[-1], "timestamp": self._time()}
        self.lines.append(build(*arguments, **fields))

    def _user(self, content, **fields):
        self._line(self._claude.user, content, **fields)

    def _reply(self, *blocks, **fields):
        message = {"id": self._id("msg_"), "model": "claude"}
        counted = self._draw.random() > 0.05
        for output, block in enumerate(blocks, 1):
            usage = {"input_tokens": len(self._uuids), "output_tokens": output if counted else -1}
            message.setdefault("usage", usage)
            message["usage"] = message["usage"] | {"output_tokens": usage["output_tokens"]}
            self._line(self._claude.assistant, [block], message, **fields)

    def _ask(self, name, count=1):
        ids = [self._id("toolu_") for _ in range(count)]
        order = {"prompt": self._words(), "subagent_type": "helper"}
        uses = [block for id in ids for block in use(id, name, **order)]
        self._reply({"type": "text", "text": self._words()}, *uses)
        return ids

    def _answer(self, id, **fields):
        self._user(result(id, self._words()), **fields)

    def prompt(self):
        self._user(self._words())

    def calls(self):
        for id in self._ask("Bash", self._draw.randint(1, 2)):
            self._answer(id)

    def remark(self):
        self._reply({"type": "text", "text": self._draw.choice([self._words(), ""])})

    def unanswered(self):
        self._open += self._ask(self._draw.choice(["Bash", "Task"]))

    def late_result(self):
        self._answer(self._open.pop() if self._open else "toolu_none")

    def early_result(self):
        self._answer(*self._ask("Bash"))
        self.lines[-2:] = self.lines[:-3:-1]

    def background_agent(self):
        self._agents.append(self._id("a"))
        launched = {"agentId": self._agents[-1], "status": "async_launched"}
        self._answer(*self._ask("Task"), toolUseResult=launched)

    def report(self):
        for agent in self._some(self._agents):
            news = f"<task-id>{agent}</task-id><status>completed</status><result>Done.</result>"
            self._user(f"<task-notification>{news}</task-notification>")

    def sub_agent(self):
        own = {"isSidechain": True, "agentId": f"a{self._draw.randrange(4)}"}
        parent = self._claude.parent
        self._user(self._words(), **own)
        self._reply({"type": "text", "text": self._words()}, **own)
        self._claude.parent = parent

    def rewind(self):
        self._claude.parent = self._draw.choice(self._uuids)
        self.prompt()

    def compaction(self):
        kept = {"preTokens": 9000, "preservedMessages": {"uuids": self._uuids[-7:]}}
        self._line(self._claude.boundary, kept)
        self._user(self._words(), isCompactSummary=True)

    def copy(self):
        for line in self._some([line for line in self.lines if "uuid" in line]):
            self.lines.append(line | self._draw.choice([{}, {"uuid": self._id()}]))

    def title(self):
        kind, field = self._draw.choice([("custom-title", "customTitle"), ("summary", "summary")])
        self.lines.append({"type": kind, field: self._words()})


class Codex(_Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self._said, self._open, self._agents = [], [], []
        self._counts = ["events", "events", "records", "both"][seed % 4]
        self._line("session_meta", id="s", cwd="/Private", git={"branch": "Private"})
        self.instructions()
        self.prompt()

    def _line(self, kind, **payload):
        self.lines.append({"timestamp": self._time(), "type": kind, "payload": payload})

    def _message(self, role, text):
        self._line("response_item", type="message", role=role, content=text)
        self._said.append(self.lines[-1]["payload"])

    def _usage(self):
        usage = {"input_tokens": self._count, "output_tokens": self._draw.randint(-1, 20)}
        if self._counts != "events":
            self._line("token_usage_record", usage=usage)
        if self._counts == "events" or (self._counts == "both" and self._count > 30):
            for _ in range(self._draw.randint(1, 2)):
                self._line("event_msg", type="token_count", info={"last_token_usage": usage})

    def _ask(self, name, count=1):
        ids, order = [self._id("call_") for _ in range(count)], {"message": self._words()}
        self._line("response_item", type="reasoning", summary=self._words())
        for id in ids:
            call = {"name": name, "call_id": id, "arguments": json.dumps(order)}
            self._line("response_item", type="function_call", **call)
            self._said.append(self.lines[-1]["payload"])
        self._usage()
        return ids

    def _answer(self, id, output):
        self._line("response_item", type="function_call_output", call_id=id, output=output)

    def instructions(self):
        self._line("turn_context", model=f"gpt-{self._draw.randrange(3)}", cwd="/Private/too")
        self._message("developer", self._words())

    def prompt(self):
        self._message("user", self._words())

    def calls(self):
        for id in self._ask("shell", self._draw.randint(1, 2)):
            self._answer(id, self._words())

    def remark(self):
        self._message("assistant", self._words())
        self._usage()

    def unanswered(self):
        self._open += self._ask(self._draw.choice(["shell", "spawn_agent"]))

    def late_result(self):
        self._answer(self._open.pop() if self._open else "call_none", self._words())

    def background_agent(self):
        self._agents.append(self._id())
        self._answer(*self._ask("spawn_agent"), json.dumps({"agent_id": self._agents[-1]}))

    def report(self):
        statuses = {agent: {"completed": "Done."} for agent in self._some(self._agents)}
        self._answer(*self._ask("wait_agent"), json.dumps({"status": statuses}))

    def rewind(self):
        self._line("event_msg", type="thread_rolled_back", num_turns=self._draw.randint(1, 2))

    def compaction(self):
        summary = self._words()
        self._message("assistant", summary)
        window = [item for item in self._said if item.get("role") == "user"]
        self._line(
            "compacted", message=summary, replacement_history=window + self._some(self._said)
        )

    def title(self):
        self._line("event_msg", type="thread_name_updated", thread_name=self._words())


def invented(agent, seed, length=40):
    """Return a random session of `ClaudeCode` or `Codex`. Half of its events are plain calls."""
    writer, draw = agent(seed), random.Random(seed)
    names = ["bad_line", *(name for name in vars(agent) if not name.startswith("_"))]
    for _ in range(length):
        getattr(writer, draw.choice(["calls", draw.choice(names)]))()
    return writer.text()

"""Invented sessions for hypothesis, and checks of messages that share no code with memcli's."""

import json
import random
import re
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise

from hypothesis import strategies as st

from memcli import (
    ActionStep,
    CompactionStep,
    DelegationStep,
    Memory,
    MessageStep,
    ScratchpadStep,
    SystemPromptStep,
    TaskStep,
)
from memcli.steps import Outgoing
from memcli.text.tokens import TokenCounter

count = cache(TokenCounter())

PIXELS = "iVBORw0KGgoAAAANSUhEUg=="
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXELS}}

_LINES = (
    "    total_{0} = compute_price(order_{1}, rate={0})",
    "ERROR worker-{0}: cannot reach db-{1}.internal",
    'src/app/module_{0}.py:{1}: say("a \\"quoted\\" word")',
    "请求 {0} 失败 🙂 <|endoftext|> {1}",
    "{0}",
)
_MOVES = (
    *["call"] * 8,
    *["batch", "batch", "delegate", "pending", "answer", "answer", "task", "message", "note"],
    *["pin", "unpin", "compress", "compress", "expand", "release", "compaction", "reset"],
)
moves = st.lists(st.tuples(st.sampled_from(_MOVES), st.integers(0, 999)), min_size=8, max_size=30)


def text(seed, lines):
    draw = random.Random(seed)
    shape = draw.choice(_LINES)
    return "\n".join(shape.format(draw.randrange(999), at) for at in range(lines))


@dataclass
class Session:
    """A memory, beside our own record of what was done to it."""

    memory: Memory
    since: int = 0
    pinned: set = field(default_factory=set)
    marks: dict = field(default_factory=dict)

    def __post_init__(self):
        self.memory.add(SystemPromptStep("You keep the shop's servers running."))
        self.memory.add(TaskStep("Find out why checkout fails."))

    def steps(self):
        return [
            step
            for step in self.memory.steps()
            if step.kind == "system"
            or (step.step_number > self.since and step.kind != "compaction")
        ]

    def calls(self):
        return [step for step in self.steps() if isinstance(step, Outgoing)]

    def play(self, move, seed):
        draw, add = random.Random(seed), self.memory.add
        body = text(seed, draw.choice((0, 1, 3, 3, 10, 10, 30, 150)))
        if move in ("call", "batch"):
            batch = f"b{len(self.memory.steps())}" if move == "batch" else None
            self.memory.add_all(_call(draw, batch) for _ in range(3 if batch else 1))
        elif move == "delegate":
            add(DelegationStep(f"Look into case {seed}", peer="helper", response=body))
        elif move == "pending":
            add(ActionStep("slow job", {"job": seed}))
        elif move == "answer":
            for waiting in [call for call in self.calls() if call.state == "working"][:1]:
                self.memory.update(waiting.id, response=body)
        elif move == "task":
            add(TaskStep(f"Now handle ticket {seed}.\n{body}", extra=_extra(seed)))
        elif move == "message":
            add(MessageStep(body, speaker=draw.choice((None, "analyst"))))
        elif move == "note":
            note = add(ScratchpadStep(f"Plan {seed}: roll back", pinned=seed % 2 == 0))
            self.pinned |= {note.step_number} if note.pinned else set()
        elif move == "compaction":
            add(CompactionStep(f"So far: {body}"))
        elif move == "reset":
            self.memory.reset()
            self.since, self.pinned, self.marks = len(self.memory.steps()), set(), {}
        elif calls := self.calls():
            start = draw.randrange(len(calls))
            self._mark(move, calls[start : start + (3 if move == "compress" else 1)])

    def _mark(self, move, calls):
        getattr(self.memory, move)(*(call.id for call in calls))
        numbers = {call.step_number for call in calls}
        if move in ("pin", "unpin"):
            self.pinned = self.pinned | numbers if move == "pin" else self.pinned - numbers
        else:
            self.marks |= dict.fromkeys(numbers, move)


def _call(draw, batch):
    seed = draw.randrange(10**6)
    outcome = "error" if seed % 5 == 0 else "observation"
    path = f"src/app/module_{seed % 4}.py"
    tool, args = draw.choice(
        (
            ("read_file", {"path": path}),
            ("edit_file", {"path": path, "old_string": text(seed, 2), "new_string": text(1, 20)}),
            ("shell.run", {"command": f"make check-{seed}"}),
        )
    )
    return ActionStep(
        tool,
        args,
        thought=draw.choice((None, " ", "Look closer.")),
        batch=batch,
        call_id=draw.choice((None, "reused", "not valid!", f"call_{seed}")),
        **{outcome: text(seed, draw.choice((0, 1, 3, 3, 10, 10, 30, 150)))},
        extra=_extra(seed),
    )


def _extra(seed):
    thinking = {"type": "thinking", "thinking": text(seed, 8), "signature": "c2ln"}
    item = {
        "type": "reasoning",
        "summary": [],
        "content": [{"type": "reasoning_text", "text": text(seed, 8)}],
    }
    return {0: {"images": [IMAGE]}, 1: {"reasoning": [thinking, item]}}.get(seed % 7)


def texts(message):
    """Every text of a message in any style, with tool names and arguments."""
    if "arguments" in message:
        yield from (message["name"], message["arguments"])
    content = message.get("content") or message.get("output") or ""
    for block in [{"text": content}] if isinstance(content, str) else content:
        if "input" in block:
            yield from (block["name"], json.dumps(block["input"], ensure_ascii=False))
        elif "content" in block:
            yield from texts(block)
        elif "text" in block or "thinking" in block:
            yield block.get("text", block.get("thinking"))
    for call in message.get("tool_calls", ()):
        yield from call["function"].values()


def size(messages):
    images = json.dumps(messages).count(PIXELS)
    return sum(4 + sum(map(count, texts(message))) for message in messages) + 1600 * images


def shown(messages):
    return "\n".join(each for message in messages for each in texts(message))


def assert_valid(context):
    _assert_openai(context.to_messages("openai"))
    _assert_anthropic(context.to_messages("anthropic"))
    _assert_responses(context.to_messages("responses"))
    for message in context.to_messages("plain"):
        assert message.keys() == {"role", "content"}
        assert message["role"] in ("system", "user", "assistant")


def _assert_openai(messages):
    waiting, ids = [], []
    for message in messages:
        if message["role"] == "tool":
            assert message["tool_call_id"] == waiting.pop(0)
            continue
        assert not waiting
        for call in message.get("tool_calls", ()):
            assert re.fullmatch(r"[\w-]{1,64}", call["function"]["name"])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            waiting.append(call["id"])
        ids += waiting
    assert not waiting
    assert len(ids) == len(set(ids))


def _assert_responses(items):
    waiting = []
    for item, following in pairwise([*items, {}]):
        if item.get("type") == "function_call":
            waiting.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            assert item["call_id"] == waiting.pop(0)
        elif item.get("type") == "reasoning":
            assert following.get("role") == "assistant" or following["type"] in (
                "function_call",
                "reasoning",
            )
        else:
            assert not waiting
    assert not waiting


def _assert_anthropic(messages):
    waiting = []
    for index, message in enumerate(messages):
        blocks = message["content"]
        assert message["role"] == ("user", "assistant")[index % 2]
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        assert all(block["type"] != "tool_result" for block in blocks[len(waiting) :])
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        assert all(re.fullmatch(r"[\w-]+", id) for id in waiting)
    assert not waiting

"""What memcli's own export says beyond the conventions: see `traces/otlp.py`."""

from __future__ import annotations

from memcli.log.runs import Run
from memcli.messages.builder import RunBuilder
from memcli.messages.content import Result, flag, ident, state_of
from memcli.steps import (
    CompactionStep,
    MessageStep,
    ScratchpadStep,
    Step,
    SystemPromptStep,
    TaskStep,
)
from memcli.traces.readers.otel.messages import Message, prompt_of, reply_of
from memcli.traces.readers.otel.tools import asked_in
from memcli.traces.spans import Span
from memcli.values import as_text


def describe(run: Run, root: Span) -> None:
    about = root.attributes
    if "memcli.session" in about:
        run.title, run.project = (
            ident(about.get("memcli.title")),
            ident(about.get("memcli.project")),
        )
        run.model = ident(about.get("memcli.model"))
        run.branch = ident(about.get("vcs.ref.head.name"))


def tell_call(run: RunBuilder, span: Span) -> None:
    about, asked = span.attributes, asked_in(span)
    if about["memcli.kind"] == "delegation":
        call = run.delegate("\n".join(m.text for m in prompt_of(span)), asked.name, asked.id)
        output = next((message.text for message in reply_of(span)), None)
    else:
        call = run.call(asked.name, asked.arguments, asked.id)
        output = about.get("gen_ai.tool.call.result")
    call.is_final = flag(about.get("memcli.final"))
    text, state = None if output is None else as_text(output), state_of(about.get("memcli.state"))
    call.result = Result(text, span.error, state, task_id=ident(about.get("memcli.task_id")))


def tell_heard(run: RunBuilder, message: Message) -> None:
    """An exported prompt holds only what was new, so each of its messages is a step."""
    text, time = message.text, run.time
    step: Step
    match message.kind:
        case "system":
            step = SystemPromptStep(text, timestamp=time)
        case "task":
            step = TaskStep(text, message.name, timestamp=time)
        case "note":
            step = ScratchpadStep(text, timestamp=time)
        case "compaction":
            step = CompactionStep(text, timestamp=time)
        case _:
            step = MessageStep(text, message.name, timestamp=time)
    run.add(step)

"""The steps of a smolagents agent, as `memory.get_full_steps()` gives them."""

from __future__ import annotations

from typing import Any

from memcli.messages.content import text_of
from memcli.messages.fields import Json, dig, first, flag, listed, loose, objects
from memcli.messages.tool_calls import Result
from memcli.messages.usage import billing_in
from memcli.steps import ScratchpadStep
from memcli.traces.builder import RunBuilder, answer_jointly
from memcli.traces.layout import Layout
from memcli.traces.providers import add_request
from memcli.values import as_text


def _is_step(step: Json) -> bool:
    if "observations" in step:
        return "tool_calls" in step or "model_output" in step
    return "task_images" in step or ("plan" in step and "model_output_message" in step)


def _steps_in(document: Json) -> list[Any] | None:
    """A document's list of steps, under whichever key it was saved."""
    if _is_step(document):
        return None
    lists = (value for value in document.values() if any(map(_is_step, objects(value)[:2])))
    steps: list[Any] | None = loose(next(lists, None))
    return steps


def _read(builder: RunBuilder, step: Json) -> None:
    builder.at(dig(step, "timing", "start_time") or step.get("start_time"))
    _read_usage(builder, step)
    if "observations" in step or "tool_calls" in step:
        _read_action(builder, step)
    elif "task" in step:
        builder.user(step["task"])
    elif "plan" in step:
        builder.add(ScratchpadStep(as_text(step["plan"]), timestamp=builder.time))
    elif "system_prompt" in step:
        builder.system(as_text(step["system_prompt"]))
    elif "output" not in step:  # the final answer, which the last action already has
        builder.reading.pass_over(step, unknown="step")


def _read_usage(builder: RunBuilder, step: Json) -> None:
    """Add a step's request. The provider's own response, if saved, also has what was cached."""
    raw = dig(step, "model_output_message", "raw")
    usage = dig(raw, "usage") if dig(raw, "usage", "prompt_tokens") else step.get("token_usage")
    about: Json = {
        "billing": billing_in(raw) | billing_in(dig(raw, "usage")),
        "after": builder.last,
    }
    add_request(builder, usage, dig(raw, "model"), ids=(builder.time,), **about)


def _read_action(builder: RunBuilder, step: Json) -> None:
    error = as_text(dig(step, "error", "message") or step.get("error")) or None
    # When a tool raises, the step lists no calls, and only the model's message has them.
    made = step.get("tool_calls") or (error and dig(step, "model_output_message", "tool_calls"))
    builder.respond()
    builder.say(text_of(step.get("model_output")))
    calls = [
        builder.call(function["name"], function.get("arguments"), call.get("id"))
        for call in listed(made or None)
        for function in [call.get("function") or call]
    ]
    if not calls:
        builder.notice(error or "")
        return
    # smolagents joins the results of parallel calls into one text.
    output = first(step, "observations", "action_output")
    answer_jointly(calls, Result(None if error and not output else as_text(output), error))
    calls[-1].is_final = flag(step.get("is_final_answer"))


FORMAT = Layout(_steps_in, _read).as_format("smolagents", _is_step)

"""Messages that OpenTelemetry spans hold in their events."""

import json

import pytest

from memcli.log.events import steps_in
from memcli.traces import read_trace
from tests.paths import CASES
from tests.traces.facts import requests, story, totals
from tests.traces.helpers import read

MADE = [{"id": "c", "type": "function", "function": {"name": "ls", "arguments": '{"in": "."}'}}]
ASK, SAY = {"role": "user", "content": "Go on"}, {"role": "assistant", "content": "Done."}
CALL = {"role": "assistant", "tool_calls": MADE}
RESULT = {"role": "tool", "id": "c", "content": "a.txt"}


def an_event_a_message(prompt, reply):
    asked = [(f"gen_ai.{message['role']}.message", message) for message in prompt]
    other = {"index": 1, "message": {"content": "A choice that was not taken."}}
    return [*asked, ("gen_ai.choice", {"index": 0, "message": reply}), ("gen_ai.choice", other)]


def bodies_in_one_attribute(prompt, reply):
    events = an_event_a_message(prompt, reply)
    return [(name, {"gen_ai.event.content": body}) for name, body in events]


def whole_prompts(prompt, reply):
    return [
        ("gen_ai.content.prompt", {"gen_ai.prompt": prompt}),
        ("gen_ai.content.completion", {"gen_ai.completion": [reply]}),
    ]


def as_otlp(attributes):
    texts = {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in attributes.items()}
    kinds = {int: "intValue", str: "stringValue"}
    return [{"key": key, "value": {kinds[type(value)]: value}} for key, value in texts.items()]


def run_of(*spans, layout=dict):
    records = [
        {
            "name": "chat",
            "span_id": number,
            "attributes": {"gen_ai.operation.name": "chat"},
            "events": [{"name": name, "attributes": layout(about)} for name, about in events],
        }
        for number, events in enumerate(spans, 1)
    ]
    (run,) = read(records, strict=True).runs
    return run


@pytest.mark.parametrize("layout", [dict, as_otlp])
@pytest.mark.parametrize("events", [an_event_a_message, bodies_in_one_attribute, whole_prompts])
def test_the_older_conventions_give_a_call_and_its_result(events, layout):
    run = run_of(events([ASK], CALL), events([ASK, CALL, RESULT], SAY), layout=layout)
    assert story(run) == "task call message"
    assert [step.text for step in run.entries] == ["Go on", '{"in": "."}', "Done."]
    assert run.entries[1].result == "a.txt"


@pytest.mark.parametrize("words", ["Done.", "[1] Done.", '{"total": 3}', '[{"total": 3}]'])
def test_a_prompt_and_a_completion_may_be_plain_text(words):
    asked = ("gen_ai.content.prompt", {"gen_ai.prompt": "Go on"})
    run = run_of([asked, ("gen_ai.content.completion", {"gen_ai.completion": words})])
    assert [step.text for step in run.entries] == ["Go on", words]


@pytest.mark.parametrize("convention", ["events", "details"])
def test_strands_is_read_under_both_of_its_conventions(convention):
    """We recorded these with Strands Agents 1.70 and a scripted model."""
    (run,) = read_trace(CASES / "recorded" / f"otel-strands-{convention}.jsonl", strict=True).runs
    assert story(run) == "system task request call call request message"
    _, task, found, missing, answer = steps_in(run.entries)
    assert (task.text, answer.text) == (
        "How many teapots and saucers?",
        "Four teapots, no saucers.",
    )
    assert (found.tool_args, found.result) == ({"item": "teapot"}, "4 in bay K9")
    assert (missing.state, missing.result) == ("failed", "No such item.")
    assert totals(run) == (2, 300, 80, 20)
    assert [request.cache_write_tokens for request in requests(run)] == [20, 20]

"""What OpenTelemetry's model spans tell."""

import json

import pytest

from memcli.log.events import steps_in
from memcli.traces import read_trace
from tests.paths import CASES, TRACES, needs_shared
from tests.traces.facts import requests, story, totals
from tests.traces.helpers import as_lines, read

CASE = CASES / "recorded" / "otel-model-spans-only.json"
ASK, SAY = {"role": "user", "content": "Go on"}, {"role": "assistant", "content": "Done."}
CALL = {
    "role": "assistant",
    "tool_calls.0.tool_call.id": "c",
    "tool_calls.0.tool_call.function.name": "ls",
    "tool_calls.0.tool_call.function.arguments": "{}",
}
RESULT = {"role": "tool", "tool_call_id": "c", "content": "a.txt"}
COUNTS = {"llm.token_count.prompt": 70, "llm.token_count.completion": 5}


def span(number, attributes, parent=None, trace="t"):
    ids = {"trace_id": trace, "span_id": number, "parent_id": parent}
    return {"name": "span", "start_time": 1_700_000_000 + number, "attributes": attributes, **ids}


def asking(prompt, reply):
    """OpenInference's attributes for these messages."""
    return {
        f"llm.{side}_messages.{at}.message.{name}": value
        for side, messages in (("input", prompt), ("output", reply))
        for at, message in enumerate(messages)
        for name, value in message.items()
    }


def run_of(*attributes):
    (run,) = read([span(n, each) for n, each in enumerate(attributes, 1)], strict=True).runs
    return run


def test_model_spans_alone_give_calls_results_and_repeated_words():
    (run,) = read_trace(CASE, strict=True).runs
    assert story(run) == "task request call request message" + " task request message" * 2
    assert run.entries[2].result == "teapot; paid; bay K9"
    assert totals(run) == (4, 5381, 3840, 43)


@pytest.mark.parametrize("first_reply", [[CALL], []])
def test_openinference_messages_give_a_call_and_its_result(first_reply):
    run = run_of(asking([ASK], first_reply), asking([ASK, CALL, RESULT], [SAY]))
    assert (story(run), run.entries[1].result) == ("task call message", "a.txt")


@pytest.mark.parametrize("known_by", [{"tool.id": "c"}, {"tool.name": "ls"}, {}])
def test_a_call_that_has_a_tool_span_is_there_once(known_by):
    tool = {"openinference.span.kind": "TOOL", "output.value": "whole", **known_by}
    run = run_of(asking([ASK], [CALL]), tool, asking([ASK, CALL, RESULT], [SAY]))
    assert (story(run), run.entries[1].result) == ("task call message", "whole")


def test_a_later_trace_does_not_repeat_the_calls_of_its_history():
    later = span(2, asking([ASK, CALL, RESULT], [SAY]), trace="u")
    runs = read([span(1, asking([ASK], [CALL])), later]).runs
    assert list(map(story, runs)) == ["task call", "task message"]


@pytest.mark.parametrize("history", [[], [SAY]])
def test_the_same_words_are_new_after_an_answer_though_the_history_is_cut(history):
    run = run_of(asking([ASK], [SAY]), asking([*history, ASK], [SAY]))
    assert story(run) == "task message task message"


@pytest.mark.parametrize("inner", [{}, asking([ASK], [SAY])])
def test_nested_spans_count_once(inner):
    outer = asking([ASK], [SAY]) | COUNTS | {"llm.model_name": "m"}
    (run,) = read([span(1, outer), span(2, inner | COUNTS, parent=1)]).runs
    assert (story(run), requests(run)[0].model) == ("task request message", "m")


def test_counts_on_an_agents_span_alone_are_a_total():
    turns = [span(n, asking([ASK], [SAY]), parent=1) for n in (2, 3)]
    (run,) = read([span(1, COUNTS), *turns]).runs
    assert [request.calls for request in requests(run)] == [2]


@pytest.mark.parametrize("bad", ["many", "-4", None])
def test_a_bad_count_costs_only_itself(bad):
    trace = read(CASE.read_text().replace('"1300"', json.dumps(bad)), strict=True)
    assert (len(steps_in(trace.runs[0].entries)), totals(trace.runs[0])) == (7, (4, 4081, 3840, 43))
    assert trace.notices


@needs_shared
@pytest.mark.parametrize(
    ("name", "stated"),
    [
        ("tempo-batches.json", (2, 2269 + 2508)),
        ("openinference-openai-agents-flat.json", (5, 239 + 243 + 261 + 337 + 342)),
        ("anyagent-genai-openai.json", (3, 285 + 373 + 438)),
    ],
)
def test_a_public_trace_adds_up_to_what_its_innermost_spans_state(name, stated):
    count, asked, _, made = totals(read_trace(TRACES / "otel" / name).runs[0])
    assert (count, asked + made) == stated


@pytest.mark.parametrize(
    "costs", [{"cost": "0.75"}, {"input_cost": "0.5", "output_cost": 0.25}], ids=["total", "parts"]
)
def test_a_cost_that_was_saved_as_text_is_kept(costs):
    about = {f"gen_ai.usage.{name}": cost for name, cost in costs.items()}
    (run,) = read([span(1, asking([ASK], [SAY]) | COUNTS | about)]).runs
    assert [request.cost for request in requests(run)] == [0.75]


def tool(number, name):
    return span(
        number, {"openinference.span.kind": "TOOL", "tool.name": name, "output.value": "x"}, 1
    )


def test_a_file_that_grows_by_spans_in_the_order_of_their_ends_stays_one_session(cli, tmp_path):
    file = tmp_path / "spans.jsonl"
    ended = [span(2, asking([ASK], [CALL]), 1), tool(4, "pwd"), tool(3, "ls"), span(1, {})]
    for count in range(1, len(ended) + 1):
        file.write_text(as_lines(ended[:count]))
        assert cli("import", file).err == ""
    (session,) = json.loads(cli("sessions", "--json").out)
    assert session["calls"] == 2

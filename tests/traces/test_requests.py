"""Requests, and what left the context, in the formats that frameworks and benchmarks write."""

import json

import pytest

from memcli.log.events import Request
from memcli.traces import read_trace
from tests.paths import TRACES, needs_shared
from tests.traces.facts import context, folded, requests, story, totals
from tests.traces.helpers import read, values_of

ASK, SAY = {"role": "user", "content": "Why?"}, {"role": "assistant", "content": "Because."}
CHAT = {"prompt_tokens": 70, "completion_tokens": 5}
PLAIN = {"input_tokens": 70, "output_tokens": 5}


def atif(*steps, **fields):
    return {"schema_version": "ATIF-v1.7", "steps": list(steps), **fields}


def agent(message="Because.", **fields):
    return {"source": "agent", "message": message, **fields}


def event(id, source, content, **fields):
    return {"id": id, "source": source, "action": "message", "args": {"content": content}, **fields}


def sdk(id, source, content, **fields):
    message = {"content": content}
    return {"id": id, "kind": "MessageEvent", "source": source, "llm_message": message, **fields}


def stats(**metrics):
    value = {"usage_to_metrics": {"agent": metrics}}
    return {"kind": "ConversationStateUpdateEvent", "key": "stats", "value": value}


def _response(usage):
    return {"model": "m", "usage": usage}


# For each format: sound counts, and a document of a question and an answer that has given counts.
DOCUMENTS = {
    "openai_chat": (
        CHAT,
        lambda u: {"messages": [ASK], "response": {"choices": [{"message": SAY}], **_response(u)}},
    ),
    "anthropic_messages": (
        PLAIN,
        lambda u: {"system": "", "messages": [ASK], "response": SAY | _response(u)},
    ),
    "openai_responses": (PLAIN, lambda u: {"input": "Why?", "output": [SAY], **_response(u)}),
    "mini_swe_agent": (CHAT, lambda u: [ASK, SAY | {"extra": {"response": _response(u)}}]),
    "langchain": (
        PLAIN,
        lambda u: [
            {"type": "human", "content": "Why?"},
            {"type": "ai", "content": "Because.", "usage_metadata": u},
        ],
    ),
    "smolagents": (
        PLAIN,
        lambda u: [
            {"task": "Why?"},
            {"tool_calls": [], "model_output": "Because.", "token_usage": u},
        ],
    ),
    "atif": (CHAT, lambda u: atif({"source": "user", "message": "Why?"}, agent(metrics=u))),
    "openhands": (
        CHAT,
        lambda u: {
            "history": [event(1, "user", "Why?"), event(2, "agent", "Because.")],
            "metrics": {"token_usages": [u]},
        },
    ),
    "openhands_sdk": (
        CHAT,
        lambda u: [
            sdk(1, "user", "Why?"),
            sdk(2, "agent", "Because.", llm_response_id="r"),
            stats(token_usages=[u]),
        ],
    ),
    "gemini_cli": (
        {"input": 70, "output": 5},
        lambda u: {
            "messages": [
                {"type": "user", "content": "Why?"},
                {"type": "gemini", "content": "Because.", "tokens": u},
            ]
        },
    ),
}


def only_run(document, **options):
    (run,) = read(json.dumps(document), strict=True, **options).runs
    return run


@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_request_stands_before_its_reply(name):
    usage, document = DOCUMENTS[name]
    run = only_run(document(usage), format=name)
    assert (story(run), totals(run)) == ("task request message", (1, 70, 0, 5))
    assert requests(run)[0].calls is None


@pytest.mark.parametrize("bad", [None, -3, "many", [1]])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_a_bad_count_costs_only_itself(name, bad):
    usage, document = DOCUMENTS[name]
    trace = read(json.dumps(document(usage | {next(iter(usage)): bad})), format=name, strict=True)
    assert (story(trace.runs[0]), totals(trace.runs[0])) == ("task request message", (1, 0, 0, 5))
    assert "input_tokens" in trace.notices[0]


@pytest.mark.parametrize("bad", [7, "many", [1]])
@pytest.mark.parametrize("name", DOCUMENTS)
def test_usage_that_is_no_object_costs_no_step(name, bad):
    trace = read(json.dumps(DOCUMENTS[name][1](bad)), format=name, strict=True)
    assert (story(trace.runs[0]), totals(trace.runs[0])) == ("task request message", (1, 0, 0, 0))
    assert trace.notices


def test_only_an_id_that_can_be_unique_makes_a_key():
    ids = ["msg_1", "msg_01AbCdEfGhIjKlMnOpQr", "msg_01AbCdEfGhIjKlMnOpQr"]
    runs = read([[ASK, SAY | {"id": id, "usage": PLAIN}] for id in ids]).runs
    tiny, first, copy = (requests(run)[0].key for run in runs)
    assert tiny is None and first and first == copy


def test_a_total_says_how_many_calls_it_adds_up():
    call = {"type": "function_call", "name": "ls", "call_id": "c"}
    output = [call, {"type": "function_call_output", "call_id": "c", "output": "a"}, SAY]
    final = {"total_prompt_tokens": 70, "total_completion_tokens": 5}
    for document in (
        {"input": "Why?", "output": output, "usage": PLAIN},
        {"messages": [ASK, SAY, ASK, SAY], "usage": CHAT},
        atif(agent(metrics=CHAT, llm_call_count=2), final_metrics=final),
        atif(agent(), agent(), agent(llm_call_count=0), final_metrics=final),
    ):
        assert [(r.input_tokens, r.calls) for r in requests(only_run(document))] == [(70, 2)]


def test_copied_atif_steps_are_inherited_and_their_requests_left_out():
    copied = agent("Earlier.", metrics=CHAT, is_copied_context=True)
    about = {"model_name": "m", "extra": {"cwds": ["/shop"], "git_branches": ["main"]}}
    run = only_run(atif(copied, copied, agent(metrics=CHAT | {"cost_usd": 0.5}), agent=about))
    assert (story(run), folded(run).inherited) == (
        "message message inherit request message",
        {1, 2},
    )
    assert (run.project, run.branch) == ("/shop", "main")
    assert requests(run) == [Request("m", 70, output_tokens=5, cost=0.5)]


def test_an_atif_boundary_that_appends_keeps_the_context():
    managed = {"context_management": {"boundary": "append"}}
    run = only_run(atif(agent(), {"source": "system", "message": "More.", "extra": managed}))
    assert context(run) == ["Because.", "More."]


def test_an_embedded_sub_agents_report_answers_its_delegation():
    result = {"source_call_id": "c", "subagent_trajectory_ref": [{"trajectory_id": "kid"}]}
    calls = [{"tool_call_id": "c", "function_name": "ask", "arguments": {"task": "Dig"}}]
    step = agent(tool_calls=calls, observation={"results": [result]})
    child = atif(agent("Found it."), trajectory_id="kid")
    main, sub = read([atif(step, subagent_trajectories=[child])]).runs
    assert (main.entries[0].response, main.entries[0].task_id) == ("Found it.", sub.trace_id)


@pytest.mark.parametrize(
    "forgets",
    [{"forgotten_event_ids": [2]}, {"forgotten_events_start_id": 3, "forgotten_events_end_id": 3}],
)
def test_an_openhands_condensation_keeps_what_it_does_not_name(forgets):
    (events,) = values_of("openhands")
    events[6]["args"] |= forgets
    again = events[6] | {"id": 8, "args": {"summary": "Again.", "forgotten_event_ids": [4]}}
    assert folded(only_run(events)).in_context == {1, 2, 4, 5, 6}
    assert folded(only_run([*events, again])).in_context == {1, 2, 6, 7}


def test_an_sdk_condensation_keeps_what_it_does_not_name():
    assert folded(only_run(values_of("openhands_sdk"))).in_context == {1, 2, 4, 5, 6, 7}


def test_an_openhands_response_counts_once_and_running_totals_give_the_rest():
    (events,) = values_of("openhands")
    del events[6]
    for each in events[2:6]:
        each["tool_call_metadata"]["model_response"]["usage"] = CHAT
        each["llm_metrics"] = {"accumulated_cost": 0.25, "accumulated_token_usage": CHAT}
    so_far = {"prompt_tokens": 160, "completion_tokens": 8}
    events[6]["llm_metrics"] = {"accumulated_cost": 0.75, "accumulated_token_usage": so_far}
    run = only_run(events)
    assert story(run) == "system task request call call request message"
    assert [(r.input_tokens, r.cost) for r in requests(run)] == [(70, 0.25), (90, 0.5)]


def test_mini_swe_agent_gives_its_folder_and_each_cost():
    messages = [ASK, SAY | {"extra": {"response": _response(CHAT), "cost": 0.5}}]
    info = {"config": {"environment": {"cwd": "/shop"}}}
    run = only_run({"trajectory_format": "mini-swe-agent-1", "messages": messages, "info": info})
    assert (run.project, requests(run)) == ("/shop", [Request("m", 70, output_tokens=5, cost=0.5)])


@pytest.mark.parametrize(("removed", "left"), [("a", ["b", "c"]), ("__remove_all__", ["c"])])
def test_a_removed_langchain_message_is_undone(removed, left):
    a, b, c = ({"type": "human", "id": text, "content": text} for text in "abc")
    assert context(only_run([a, b, {"type": "remove", "id": removed}, c])) == left


def _public(name):
    path = TRACES / name
    text = path.read_text(encoding="utf-8")
    documents = map(json.loads, text.splitlines() if path.suffix == ".jsonl" else [text])
    return zip(read_trace(path, strict=True).runs, documents, strict=False)


@needs_shared
def test_public_openhands_runs_add_up_to_their_stated_totals():
    for run, document in _public("openhands/multi-swe-bench-output.jsonl"):
        stated, count = (
            document["metrics"]["accumulated_token_usage"],
            len(document["metrics"]["token_usages"]),
        )
        assert totals(run) == (count, stated["prompt_tokens"], 0, stated["completion_tokens"])
        assert run.project.startswith("/workspace")


@needs_shared
@pytest.mark.parametrize("name", ["harbor-openhands.json", "v17-embedded-subagents.json"])
def test_public_atif_runs_add_up_to_their_stated_totals(name):
    ((run, document),) = _public(f"atif/{name}")
    stated = document["final_metrics"]
    assert totals(run)[1::2] == (stated["total_prompt_tokens"], stated["total_completion_tokens"])
    cost = sum(request.cost or 0 for request in requests(run))
    assert cost == pytest.approx(stated.get("total_cost_usd", 0))


@needs_shared
@pytest.mark.parametrize("name", ["nemogym-workplace.jsonl", "nemogym-mini-swe.jsonl"])
def test_public_rollouts_have_their_stated_totals(name):
    for run, document in _public(f"openai_responses/{name}"):
        assert sum(totals(run)[1::2]) == document["response"]["usage"]["total_tokens"]


@needs_shared
@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("gemini_cli/entire-cli-9.json", "total"),
        ("langchain/deepagents-dumpd.json", "total_tokens"),
    ],
)
def test_each_public_request_has_its_stated_total(name, total):
    stated = []
    json.loads((TRACES / name).read_bytes(), object_hook=lambda o: stated.append(o.get(total)))
    (run,) = read_trace(TRACES / name).runs
    assert [r.input_tokens + r.output_tokens for r in requests(run)] == list(filter(None, stated))

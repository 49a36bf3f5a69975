"""`fit` keeps a provider's own items, and its rules for the digest. All data is invented."""

import json
import random
import re
from itertools import pairwise

import pytest

from memcli import Memory
from memcli.context.policies import FACTORIES
from memcli.errors import BudgetError
from memcli.messages.write import DIGEST_HEADING, DIGEST_TOOL
from tests.session.styles import STYLES, TOOLS, history, log, read, said, user, words

POLICIES = [f"{name}:4" if name == "keep_last_n_steps" else name for name in FACTORIES]
BUDGET = 3000
ASK = user("Find the slow worker.")


def fit(messages, style, budget=BUDGET, **more):
    with Memory(":memory:") as memory:
        sent = memory.fit(messages, budget, style=style, **more)
        assert memory.last_fit.tokens <= budget
        return sent


def reading(style, count=12, start=0):
    return [each for at in range(start, start + count) for each in read(style, f"log_{at}")]


def items(messages):
    """Each block, and each item of the Responses API."""
    lists = (m["content"] if isinstance(m.get("content"), list) else [m] for m in messages)
    return [item for each in lists for item in each]


def at(messages, text):
    return next(place for place, each in enumerate(messages) if text in json.dumps(each))


def compaction(style, text):
    if style == "responses":
        return {"type": "compaction", "id": "cmp_4", "encrypted_content": text}
    return said([{"type": "compaction", "content": text}])


SEARCH = {"type": "tool_search_call", "execution": "server", "arguments": {"q": "kiln"}}
FOUND = {"type": "tool_search_output", "tools": [{"type": "function", "name": "fire_kiln"}]}
LASTING = {
    "compaction": ("responses", [compaction("responses", "gAAAA")]),
    "compaction block": ("anthropic", [compaction("anthropic", "The kiln is cracked.")]),
    "setting": ("responses", [{"type": "configuration_update", "reasoning": {"effort": "low"}}]),
    "more tools": ("responses", [{"type": "additional_tools", "role": "developer", "tools": []}]),
    "server's search": ("responses", [SEARCH, FOUND]),
    "client's search": ("responses", [each | {"call_id": "s"} for each in (SEARCH, FOUND)]),
    "search by a tool": (
        "anthropic",
        read("anthropic", "tools", [{"type": "tool_reference", "tool_name": "fire_kiln"}]),
    ),
    "reference": ("responses", [{"id": "rs_3"}, {"id": "msg_3", "type": None}]),
    "unknown item": ("responses", [{"type": "reasoning", "id": "rs_1"}, {"type": "glaze"}]),
    "unknown pair": (
        "responses",
        [{"type": "glaze", "call_id": "g"}, {"type": "glaze_output", "call_id": "g"}],
    ),
    "unknown block": ("anthropic", [said([{"type": "glaze", "colour": "teal"}])]),
    "running program": ("anthropic", [said([{"type": "server_tool_use", "id": "srv_1"}])]),
    "upload": ("anthropic", [user([{"type": "container_upload", "file_id": "file_8"}])]),
}


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("name", LASTING)
def test_a_lasting_item_is_sent_unchanged_and_in_order(name, policy):
    style, own = LASTING[name]
    messages = [*history(style, 3), *own, *reading(style, 12, 3), user("And now?")]
    try:
        sent = fit(messages, style, policy=policy)
    except BudgetError:
        assert FACTORIES[policy]().new_rule is None  # It drops nothing.
        return
    assert [each for each in items(sent) if each in items(own)] == items(own)


@pytest.mark.parametrize("style", ["anthropic", "responses"])
def test_only_the_newest_compaction_stays_and_the_digest_follows_it(style):
    old, new = compaction(style, "OLDER"), compaction(style, "NEWER")
    sent = fit([ASK, old, *reading(style, 4), new, *reading(style, 12, 4)], style)
    assert "OLDER" not in json.dumps(sent)
    assert at(sent, "NEWER") < at(sent, DIGEST_TOOL)


def test_a_compaction_stays_in_a_reply_that_is_shortened():
    block = {"type": "compaction", "content": "The kiln is cracked."}
    reply = said([block, words("anthropic", log("essay", 600))])
    sent = fit([ASK, reply], "anthropic")
    assert [each["type"] for each in sent[1]["content"]] == ["compaction", "text"]


def test_a_compaction_that_cannot_fit_says_what_budget_would_do():
    messages = [ASK, compaction("anthropic", log("summary", 400)), *reading("anthropic")]
    with pytest.raises(BudgetError) as raised:
        fit(messages, "anthropic")
    assert messages[1] in fit(messages, "anthropic", raised.value.needed)


def test_a_large_compaction_leaves_the_start_the_same_between_cuts():
    messages, before, cuts = [ASK, compaction("anthropic", log("summary", 250))], [], 0
    with Memory(":memory:") as memory:
        for number in range(60):
            messages += read("anthropic", f"log_{number}", log(number, 10))
            sent = memory.fit(messages, 5000, style="anthropic")
            assert messages[1] in sent and memory.last_fit.tokens <= 5000
            assert memory.last_fit.compacted or sent[: len(before)] == before
            before, cuts = sent, cuts + memory.last_fit.compacted
    assert 0 < cuts < 15


def test_unknown_items_cannot_fill_the_budget():
    messages = [ASK]
    for number in range(40):
        messages += [{"type": "glaze", "kiln_id": "k", "text": log(f"glaze{number}", 12)}]
        messages += read("responses", f"log_{number}")
    sent = json.dumps(fit(messages, "responses"))
    assert ("glaze0:" in sent, "glaze33:" in sent) == (False, True)


def test_an_erased_compaction_is_not_sent():
    messages = [ASK, compaction("anthropic", "The kiln is cracked."), *reading("anthropic")]
    with Memory(":memory:") as memory:
        assert "kiln" in json.dumps(memory.fit(messages, BUDGET, style="anthropic"))
        memory.forget("step-2")
        assert "kiln" not in json.dumps(memory.fit(messages, BUDGET, style="anthropic"))


@pytest.mark.parametrize(
    "own",
    [
        {"content": [{"type": "tool_removal", "tool": {"type": "tool_reference", "name": "rm"}}]},
        {"output_config": {"effort": "low"}},
    ],
)
def test_a_system_message_that_changes_settings_is_no_reminder(own):
    messages = [ASK, {"role": "system"} | own]
    for number in range(12):
        messages += [
            *reading("anthropic", 1, number),
            {"role": "system", "content": log(number, 9)},
        ]
    sent = fit(messages, "anthropic")
    assert messages[1] in sent and messages[4] not in sent


def test_a_cache_mark_keeps_a_messages_other_fields():
    last = {"role": "system", "content": "Count aloud.", "clear_at": "next_user_message"}
    marked = words("anthropic", "Count aloud.") | {"cache_control": {"type": "ephemeral"}}
    assert fit([ASK, last], "anthropic", cache=True)[-1] == last | {"content": [marked]}


# Ties


def programs(style, rng):
    """Yield a growing conversation, in which the provider's programs make some of the calls."""
    messages, program = [ASK], None
    for number in range(30):
        own, lines = [], rng.choice([5, 40, 400])
        if program and rng.random() < 0.4:
            own.append(
                {"type": "program_output", "id": f"po_{number}", "call_id": program}
                if style == "responses"
                else {"type": "code_execution_tool_result", "tool_use_id": program}
            )
            own[-1]["result"], program = log(program, rng.choice([1, 30])), None
        if not program and rng.random() < 0.5:
            program = f"srv_{number}"
            own.append(
                {"type": "program", "id": f"pr_{number}", "call_id": program, "code": "go()"}
                if style == "responses"
                else {"type": "server_tool_use", "id": program, "name": "code_execution"}
            )
        asked, answer = read(style, f"log_{number}", log(number, lines))
        if program and rng.random() < 0.7:
            key = "caller_id" if style == "responses" else "tool_id"
            items([asked])[0]["caller"] = {"type": "program", key: program}
        asking = [*own, asked] if style == "responses" else [said([*own, *asked["content"]])]
        messages = [*messages, *asking, answer]
        yield messages


def ties(messages):
    """The ids of the programs, those of their results, and those that calls name."""
    started, ended, named = set(), set(), set()
    for item in items(messages):
        if item.get("type") in ("program", "server_tool_use"):
            started.add(item.get("call_id", item["id"]))
        if item.get("type") in ("program_output", "code_execution_tool_result"):
            ended.add(item.get("call_id") or item["tool_use_id"])
        named.update(id for key, id in item.get("caller", {}).items() if key != "type")
        assert ended | named <= started
    return started, ended


@pytest.mark.parametrize("policy", [p for p in POLICIES if p != "no_pruning"])
@pytest.mark.parametrize("style", ["anthropic", "responses"])
@pytest.mark.parametrize("seed", range(2))
def test_a_program_its_calls_and_its_result_are_never_parted(style, policy, seed):
    rng = random.Random(seed)
    with Memory(":memory:") as memory:
        for number, messages in enumerate(programs(style, rng)):
            sent = memory.fit(messages, BUDGET, style=style, policy=policy)
            started, ended = ties(sent)
            assert ended == started & ties(messages)[1]
            assert memory.last_fit.tokens <= BUDGET
            if number % 9 == 8:
                rng.choice([memory.forget, memory.compress])(f"TR-{number - rng.randrange(3)}")


@pytest.mark.parametrize("count", range(8))
def test_an_approval_is_sent_with_its_request_and_its_call(count):
    asked = {"name": "fire", "arguments": "{}", "server_label": "kiln"}
    answers = {"approval_request_id": "mcpr_1"}
    own = [
        {"type": "mcp_approval_request", "id": "mcpr_1"} | asked,
        {"type": "mcp_approval_response", "approve": True} | answers,
        user("Yes, fire it."),
        {"type": "mcp_call", "id": "mcp_1", "output": "Fired."} | asked | answers,
        said("It is firing."),
    ]
    messages = [*history("responses", 6), *own, user("Next."), *reading("responses", count, 6)]
    sent = fit(messages, "responses")
    assert sum(each.get("type", "").startswith("mcp_") for each in sent) in (0, 3)


# The digest's call


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_the_digests_call_has_reasoning_if_the_callers_have(field):
    plain = history("openai", 12)
    thinking = [m | {field: "Next log."} if m["role"] == "assistant" else m for m in plain]
    with_it, without = fit(thinking, "openai"), fit(plain, "openai")
    assert with_it[at(with_it, DIGEST_TOOL)][field]
    assert field not in json.dumps(without)


def test_mistral_gets_its_kind_of_ids_and_no_users_message_after_a_result():
    messages = [*history("openai", 9), said("Found."), user("And the next?")]
    messages += reading("openai", 9, 9)
    text = re.sub(r"id_log_(\d+)", lambda found: f"Xq{found[1]:0>7}", json.dumps(messages))
    sent = fit(json.loads(text), "openai")
    ids = [call["id"] for each in sent for call in each.get("tool_calls", ())]
    assert json.dumps(sent).count(DIGEST_TOOL) == 2 and len(set(ids)) == len(ids)
    assert all(re.fullmatch("[A-Za-z0-9]{9}", id) for id in ids)
    assert ("tool", "user") not in pairwise(each["role"] for each in sent)


@pytest.mark.parametrize("style", STYLES)
def test_a_chat_gets_a_call_only_if_it_has_tools(style):
    chat = [m for n in range(12) for m in (user(f"Which is slow in {n}?"), said(log(n)))]
    sent = fit([*chat, ASK], style)
    assert DIGEST_TOOL not in json.dumps(sent)
    assert sent[at(sent, DIGEST_HEADING)]["role"] == "assistant"
    assert DIGEST_TOOL in json.dumps(fit([*chat, ASK], style, tools=TOOLS[style]))

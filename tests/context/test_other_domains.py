"""Agents that write no code keep the user's words and the outcomes of their actions."""

import random
import re
from itertools import pairwise

import pytest

from memcli import ActionStep, Memory, MessageStep, TaskStep
from tests.context import agents
from tests.context.test_digest import digest


@pytest.mark.parametrize("run", [agents.support, agents.chat, agents.research])
def test_after_300_turns_no_instruction_or_outcome_is_missing(run):
    agent = run(300, 16_000)
    assert len(agent.request) < len(agent.messages) / 2
    assert agent.missing() == []


def test_every_one_of_200_refunds_is_there_with_its_outcome():
    agent = agents.support(202, 64_000, refunds_every=1)
    assert len(agent.actions) == 200
    assert len(agent.request) < len(agent.messages)
    assert agent.missing() == []


def test_where_the_users_words_do_not_fit_a_rule_and_the_newest_stay():
    agent = agents.chat(400, 2_000)
    missing = agent.missing()
    assert len(missing) > 200
    assert {agents.PREFERENCES[8], *agent.instructions[-20:]}.isdisjoint(missing)


def test_a_chats_last_replies_stay_whole():
    memory = Memory(":memory:")
    for n in range(120):
        memory.add_all([TaskStep(f"And day {n}?"), MessageStep(f"Rest on day {n}. " * 8)])
        context = memory.context(3000)
        assert all(context.why(max(2 * n + 2 - back, 1))[0] == "whole" for back in range(4))


def test_a_failed_action_is_not_called_fixed_by_one_that_was_declined():
    arguments = {"invoice": "N-7"}
    text = digest(
        ActionStep("pay", arguments, error="Timed out"),
        ActionStep("pay", arguments, observation='{"status": "declined"}'),
    )
    assert "[TR-1] pay invoice=N-7: failed, Timed out\n" in text
    assert "[TR-2] pay invoice=N-7: status=declined\n" in text


@pytest.mark.parametrize("seed", range(12))
def test_lines_that_were_apart_have_a_mark_between_them(seed):
    draw = random.Random(seed)
    kinds = ("row {} of the long seating plan", "ERROR: row {} is taken", "row {}", "paid", "paid")
    lines = [draw.choice(kinds).format(n) for n in range(draw.choice((12, 60)))]
    lines[draw.randrange(len(lines))] = "x" * draw.choice((9, 2000))
    lines[20:20] = ["paid"] * 16
    text = "\n".join(lines)
    steps = (
        ActionStep("fetch", {"url": "plan"}, observation=text),
        ActionStep("fetch", {"url": "plan"}, error=text),
        ActionStep("write_file", {"path": "plan.txt", "content": text}, observation="done"),
        MessageStep(text),
    )
    neighbours = {(f"\t{one}", f"\t{other}") for one, other in pairwise(lines)}
    joined = set()
    for step in steps:
        kept = digest(step, budget=6000, calls=10).partition("f0.py")[0].split("\n")
        joined.update(p for p in pairwise(kept) if all(re.fullmatch("\t[^…x]+", n) for n in p))
    assert joined
    assert joined <= neighbours


def test_an_edited_file_is_named_though_later_actions_fill_the_digest():
    memory = Memory(":memory:")
    memory.add(TaskStep("Correct the price list, then refund the orders."))
    memory.add(ActionStep("write_file", {"path": "prices.csv", "content": "a,1"}, observation="OK"))
    for n in range(200):
        memory.add(ActionStep("refund_order", {"id": n}, observation='{"status": "paid"}'))
    sent = str(memory.context(1500).to_messages("openai"))
    assert "prices.csv" in sent and sent.count("paid") < 200

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli import (
    ActionStep,
    CompactionStep,
    DelegationStep,
    Memory,
    MessageStep,
    ScratchpadStep,
    TaskStep,
)
from memcli.analysis.passages import joined
from memcli.integrations.tools import MemoryTools
from memcli.messages.content import BRIEF_START, HANDOFF_START
from memcli.session.search import masked_hits
from memcli.text import words

PADDING = "Nothing of interest happened in this part of the work. " * 40
FACT = "The queue stalls because the lease expires early."
QUESTION = "Why does the queue stall?"


@pytest.fixture
def memory():
    with Memory(":memory:") as memory:
        yield memory


def test_a_long_report_wins_with_one_passage_and_only_that_is_recalled(memory):
    memory.add(MessageStep(f"{PADDING}{FACT} {PADDING}"))
    memory.add_all(MessageStep(f"Queue {number} is fine.") for number in range(9))
    best = memory.search(QUESTION)[0]
    assert (best.step.step_number, FACT in best.snippet) == (1, True)
    line = memory.recall(QUESTION, 200).split("\n")[0]
    assert FACT in line
    assert len(line) < 700


@pytest.mark.parametrize("query", [QUESTION, "the lease expires"])
def test_the_original_comes_before_output_and_retellings(memory, query):
    memory.add_all([TaskStep(FACT), MessageStep(FACT), DelegationStep("Look", response=FACT)])
    memory.add(ActionStep("cat", observation=FACT))
    memory.add(CompactionStep(FACT))
    memory.add_all(MessageStep(f"{start} {FACT}") for start in (BRIEF_START, HANDOFF_START))
    memory.add(ActionStep("mcp__memcli__search_memory", {"query": "lease"}, observation=FACT))
    memory.add(ActionStep("bash", {"command": "memcli search lease"}, observation=FACT))
    order = [hit.step.step_number for hit in memory.search(query)]
    assert (order[:3], set(order[3:7]), set(order[7:])) == ([1, 2, 3], {4, 5, 6, 7}, {8, 9})


def test_an_earlier_search_is_recalled_last_though_it_matches_exactly(memory):
    memory.add_all([MessageStep(FACT), ActionStep("search_memory", {"query": QUESTION})])
    assert memory.recall(QUESTION).split("\n")[0].endswith(f"the agent said: {FACT}")


def test_what_the_agent_said_before_a_call_is_told_from_the_calls_output(memory):
    memory.add(ActionStep("cat", {"path": "q"}, observation="queue: 3", thought=FACT))
    assert [line.partition("] ")[2] for line in memory.recall(QUESTION).split("\n")] == [
        f"the agent said: {FACT}",
        "the agent called cat: path: q · queue: 3",
    ]


@pytest.mark.parametrize("letters", ["internationalization ", "失败 "])
def test_the_tool_answers_within_6000_bytes(memory, letters):
    memory.add_all(ScratchpadStep(f"queue {letters * 150}") for _ in range(30))
    assert 3000 < len(MemoryTools(memory).search_memory("queue").encode()) <= 6000


def test_a_secret_is_masked_before_its_passage_is_cut(memory):
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    memory.add_all(ScratchpadStep(f"{'heron ' * n}{key} {'heron ' * 99}") for n in range(80, 110))
    hits = list(masked_hits(memory.search("heron", 30), "heron"))
    assert len(hits) == 30
    for hit in hits:
        assert joined(hit.passages) == words.content(hit.step)
        assert "a1B2" not in joined(hit.passages)


@given(st.lists(st.sampled_from(["lease ", "lease. ", "# lease ", "lease" + "-" * 90 + " "])))
def test_the_passages_of_a_step_make_up_its_text(pieces):
    with Memory(":memory:") as memory:
        memory.add(MessageStep("lease " + "".join(pieces * 20) + "lease"))
        (hit,) = memory.search("lease")
    assert joined(hit.passages) == words.content(hit.step)
    assert max(len(passage.text) for passage in hit.passages) <= 610


def test_an_exact_match_is_never_cut_in_two(memory):
    memory.add_all(MessageStep(f"{'so ' * n}It ends. It begins {'so ' * 150}") for n in range(200))
    hits = memory.search("ends. It begins", 200)
    assert ["ends. It begins" in hit.passages[0].text for hit in hits] == [True] * 200

import re

import pytest

from memcli import ActionStep, Memory, ScratchpadStep, TaskStep
from memcli.cli.app import run

LISTING = "\n".join(f"bucket-{n} was made on a Monday" for n in range(80))


@pytest.fixture
def memory():
    with Memory(":memory:") as memory:
        memory.add(TaskStep("Find the reports"))
        memory.add(ActionStep("sh", {"command": "list"}, observation=LISTING))
        memory.add(ActionStep("sh", {"command": "plan"}, error="no backend"))
        yield memory


def test_entries_and_footer_have_the_stated_shape(memory):
    memory.compress("TR-1")
    context = memory.context(1000)
    assert re.sub(r"\(\d+ tokens\)", "(n tokens)", context.dashboard()).split("\n") == [
        "=== ACTIVE TOOL RESULTS ===",
        "[TR-1] sh list: 80 lines; bucket-0 was made on a Monday [COMPRESSED]",
        "",
        "[TR-2] sh - ERROR (n tokens) ⚠️",
        'Input: {"command": "plan"}',
        "Result: error",
        "Error: no backend",
        "",
        f"Token Usage: {context.tokens} / 1,000 ({context.tokens / 10:.1f}%)",
    ]


def test_a_pinned_note_is_shown(memory):
    memory.add(ScratchpadStep("Only the EU", pinned=True))
    assert "Note (step-4): Only the EU" in memory.context(2000).dashboard()


@pytest.mark.parametrize("budget", [None, 5000])
def test_a_dashboard_replays_and_no_output_passes_for_an_entry(memory, budget, tmp_path, db):
    quoting = "=== ACTIVE TOOL RESULTS ===\n\n[TR-9] rm - SUCCESS (5 tokens)"
    memory.add(ActionStep("cat", {}, observation=f"Saved:\n{quoting}"))
    path = tmp_path / "dashboard.txt"
    path.write_text(memory.context(budget).dashboard(), encoding="utf-8")
    assert run(["replay", str(path), "--session", "again"]) == 0
    with Memory(db, "again") as again:
        first, second, third = again.steps(ActionStep)
    assert (first.tool_args, first.observation) == ({"command": "list"}, LISTING)
    assert (second.state, second.error) == ("failed", "no backend")
    assert third.observation.endswith("(5 tokens)")


def test_gaps_on_both_sides_of_a_task_become_one(memory):
    memory.add(TaskStep("Now the logs"))
    memory.add_all(ActionStep("cat", {"n": n}, observation="ok") for n in range(6))
    shown = memory.context(policy="keep_last_n_steps:3").dashboard()
    assert re.findall(r"(\d+) steps omitted", shown) == ["5"]

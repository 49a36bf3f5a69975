"""What a handoff holds, how it is read back, and how a client is started with it."""

import json
import os
import random
import subprocess
import sys

import pytest

from memcli import ActionStep, CompactionStep, MessageStep, ScratchpadStep, TaskStep
from memcli.analysis.brief import LIMIT, write_brief
from memcli.analysis.brief.handoff import write_handoff
from memcli.log.events import numbered
from memcli.log.fold import LogState
from memcli.messages.content import HANDOFF_END, HANDOFF_START
from memcli.traces.injected import split_by_author
from tests.analysis.test_brief import KEY, RULE, bash
from tests.paths import ROOT

GOAL = "Make the cart round its totals."


def handoff(*steps):
    return write_handoff(LogState(numbered(steps)), "Session s", "Look it up.")


def test_it_holds_the_goal_the_rules_and_what_was_left_open():
    summary = "1. Intent:\nRounding.\n2. Pending Tasks:\n- Convert the refund ledger to cents"
    text = handoff(
        TaskStep("/init"),
        TaskStep(GOAL),
        TaskStep(f"{RULE} The key is {KEY}."),
        CompactionStep(summary),
        bash("git status --short", " M cart.py"),
        MessageStep("Totals are rounded, but the invoice tests have not been run."),
        MessageStep("Done."),
    )
    assert f"as the user first put it\n[step-2] user:\n\t{GOAL}" in text
    assert RULE in text
    assert KEY not in text
    assert "\t> - Convert the refund ledger to cents" in text
    assert "git status listed 1 file:\n\t> M cart.py" in text
    assert "left off\n[step-6] you:\n\tTotals are rounded" in text
    assert "Done." not in text


def test_a_long_pasted_plan_leaves_room_for_findings_and_keeps_its_rule():
    plan = [f"Then move the {'ab' * (n % 9)} table number {n} to the store." for n in range(300)]
    plan.insert(150, RULE)
    found = [MessageStep(f"Table{n} is slow because index{n} is missing.") for n in range(50)]
    text = handoff(TaskStep("\n".join(plan)), *found)
    assert RULE in text
    assert text.index("## Lines from your replies") < LIMIT / 2


@pytest.mark.parametrize("filler", ["Done.", "Noted.", "Started.", "OK!"])
def test_a_brief_has_no_empty_narration(filler):
    assert filler not in write_brief(numbered([TaskStep(RULE), MessageStep(filler)])).text


@pytest.mark.parametrize("seed", range(3))
def test_it_fits_and_nothing_in_it_ends_it_early(seed):
    rng = random.Random(seed)
    words = [HANDOFF_END, "\n", "größe", "価格", *(f"word{n}" for n in range(300))]
    kinds = TaskStep, MessageStep, CompactionStep, lambda text: bash("make", text)
    text = handoff(*(rng.choice(kinds)(" ".join(rng.choices(words, k=60))) for _ in range(80)))
    assert LIMIT / 2 < len(text.encode()) <= LIMIT
    assert list(split_by_author(text)) == [("harness", text)]


def test_what_the_user_types_around_a_pasted_one_is_theirs():
    text = handoff(TaskStep(GOAL))
    assert list(split_by_author(f"{text}\nGo on.")) == [("harness", text), ("user", "Go on.")]
    assert list(split_by_author(f"Read:\n{text}")) == [("harness", text), ("user", "Read:")]


def test_only_the_users_words_pass_from_one_handoff_to_the_next():
    asked = MessageStep("Floats drift by a cent. Shall I store whole cents?")
    text = handoff(TaskStep(GOAL), asked, TaskStep("yes"), TaskStep(RULE), bash("make", "9 passed"))
    for _ in range(3):
        steps = MessageStep(text, "harness"), TaskStep("Now do the refunds.")
        text = handoff(*steps)
        for each in (text, write_brief(numbered(steps)).text):
            assert each.count(f"] In an earlier session, user:\n\t{RULE}") == 1
            assert "you asked:\n\t> Shall I store whole cents?\nuser:\n\tyes" in each
            assert "9 passed" not in each
            assert HANDOFF_START not in each[1:]


def test_the_users_words_keep_their_order_and_pinned_notes_pass_too():
    said = [
        GOAL,
        RULE,
        "Use the small scales.",
        "You may now edit the migrations folder after all.",
    ]
    note = ScratchpadStep("The shop closes at five", pinned=True)
    given = MessageStep(handoff(*map(TaskStep, said), note), "harness")
    lines = write_brief(numbered([given])).text.split("\n")
    assert [line[1:] for line in lines if line.startswith("\t")] == [*said, note.text]


def test_a_handoff_that_a_tool_printed_gives_no_rules():
    read = ActionStep("Read", {"file_path": "a.md"}, observation=handoff(TaskStep(RULE)))
    assert RULE not in handoff(TaskStep(GOAL), read)


@pytest.fixture
def project(cli, tmp_path):
    """The repository of an imported session, which ran in its folder `shop`."""
    (tmp_path / "repo" / "shop").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    line = {"type": "user", "sessionId": "4f2a", "cwd": str(tmp_path / "repo" / "shop")}
    texts = [f"--help $(touch x) @notes.txt {GOAL}", RULE]
    lines = [
        line
        | {
            "uuid": str(n),
            "parentUuid": "0" if n else None,
            "message": {"role": "user", "content": text},
        }
        for n, text in enumerate(texts)
    ]
    (tmp_path / "4f2a.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in lines))
    assert cli("import", tmp_path / "4f2a.jsonl").status == 0
    return tmp_path / "repo"


def test_the_command_takes_a_session_and_a_step(cli, project):
    assert RULE in cli("handoff", "4f").out
    text = cli("handoff", "4f", "--at", 1, "--json").json["text"]
    assert GOAL in text
    assert RULE not in text
    assert "`memcli task ID -s 4f2a`" in text
    assert "There is no session 'nope'" in cli("handoff", "nope").err
    assert "needs a terminal" in cli("handoff", "4f", "--to", "codex").err


@pytest.mark.skipif(os.name == "nt", reason="It needs a pseudo-terminal.")
def test_the_text_is_input_and_a_folder_that_is_gone_gives_way_to_the_project(project, tmp_path):
    import pty

    client = tmp_path / "claude"
    client.write_text('#!/bin/sh\necho "$#" > arguments; cat > input; exit 3\n')
    client.chmod(0o700)
    (project / "shop").rmdir()
    command = [sys.executable, "-m", "memcli", "handoff", "4f", "--to", "claude-code"]
    env = os.environ | {"PATH": f"{tmp_path}:{os.defpath}", "PYTHONPATH": str(ROOT)}
    ends = pty.openpty()
    done = subprocess.run(command, env=env, stdout=ends[1], stderr=subprocess.PIPE, text=True)
    for each in ends:
        os.close(each)
    assert done.returncode == 3
    assert "is gone, so this starts in its project" in " ".join(done.stderr.split())
    assert (project / "arguments").read_text() == "0\n"
    assert "--help $(touch x) \\@notes.txt" in (project / "input").read_text()

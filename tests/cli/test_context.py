import re

import pytest

from memcli import ActionStep, Memory, TaskStep
from memcli.text import tokens
from tests.paths import CASES

ARN = "arn:aws:iam::111122223333:role/service-role/billing-export-nightly-runner"


@pytest.fixture
def devops(cli):
    assert cli("replay", CASES / "devops.json").status == 0


@pytest.fixture
def long_session(db):
    with Memory(db) as memory:
        memory.add(TaskStep("Read the logs"))
        for n in range(1, 21):
            log = "\n".join(f"log {n} line {line}" for line in range(1, 41))
            memory.add(ActionStep("cat", {"path": f"{n}.log"}, observation=log))


def used(dashboard):
    return int(re.search(r"Token Usage: ([\d,]+)", dashboard)[1].replace(",", ""))


def test_compressing_keeps_the_arn_whole_and_expanding_restores_all(cli, devops):
    before = cli("context").out
    cli("compress", "TR-1")
    after = cli("context").out
    assert re.search(rf"^\[TR-1\] .*{ARN}\b.* \[COMPRESSED\]$", after, re.M)
    assert used(after) < used(before)
    cli("expand", "TR-1")
    assert cli("context").out == before


@pytest.mark.parametrize("ids", [["TR-2..TR-4"], ["TR-2-4"], ["2-4"], ["2", "tr-3", "4"]])
def test_calls_compressed_together_stand_as_one_group(cli, devops, ids):
    assert [each["id"] for each in cli("compress", *ids, "--json").json] == ["TR-2", "TR-3", "TR-4"]
    parts = cli("context", "--json").json["parts"]
    assert [p["ids"] for p in parts if p["form"] == "compressed"] == [["TR-2", "TR-3", "TR-4"]]
    cli("compress", "--undo", *ids)
    assert "[COMPRESSED]" not in cli("context").out


def test_a_pipe_gets_just_the_dashboard(cli, db, long_session):
    shown = cli("context", "--budget", "2k")
    with Memory(db) as memory:
        assert (shown.out, shown.err) == (memory.context(2000).dashboard() + "\n", "")


def test_a_terminal_gets_a_bar_whose_shares_add_up(cli, long_session, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    bar = cli("context", "--budget", "2k").out.partition("Token Usage")[2]
    assert "█" in bar
    assert sum(int(n.replace(",", "")) for n in re.findall(r" ([\d,]+) +\d+%", bar)) == 2000


def test_the_overview_counts_every_step(cli, long_session, monkeypatch):
    options = "--budget", "2k", "--policy", "trim"
    dashboard = cli("context", *options).out
    monkeypatch.setenv("FORCE_COLOR", "1")
    shown = re.sub(r"\x1b\[[\d;]*m", "", cli("context", *options, "--overview").out)
    counts = re.findall(r"^(\d+) (?:whole|excerpt|compressed|dropped) ", shown, re.M)
    assert sum(map(int, counts)) == 21
    assert re.search(r"^TR-20 +whole +\d+  cat 20.log$", shown, re.M)
    assert "omitted" not in shown and "line 40" not in shown
    assert cli("context", *options).out.startswith(dashboard)


def test_simulations_and_estimates_are_called_so(cli, devops, monkeypatch, tmp_path):
    assert "estimate" not in cli("context").err
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    tokens._vocabulary.cache_clear()
    try:
        shown = cli("context")
    finally:
        tokens._vocabulary.cache_clear()
    assert "simulation" in shown.err
    assert "estimate" in shown.err


@pytest.mark.parametrize("mark", ["pin", "expand"])
def test_a_mark_holds_until_it_is_undone(cli, long_session, mark):
    def form():
        return cli("context", "--budget=2k", "--policy=trim", "--why=TR-2", "--json").json["form"]

    assert form() == "dropped"
    cli(mark, "TR-2")
    assert form() == "whole"
    cli(mark, "--undo", "TR-2")
    assert form() == "dropped"


def test_a_pin_that_outgrows_the_default_budget_warns(cli, db, long_session):
    with Memory(db) as memory:
        memory.add(ActionStep("cat", {"path": "all.log"}, observation="a line\n" * 9000))
    assert cli("pin", "TR-1").err == ""
    assert "pin --undo" in cli("pin", "TR-21").err


def test_what_the_agent_had_is_cut_only_to_a_budget_that_was_asked_for(cli, db):
    with Memory(db) as memory:
        memory.add(ActionStep("cat", {"path": "all.log"}, observation="a line\n" * 9000))
    recorded = "context", "--policy", "recorded", "--json"
    assert cli(*recorded).json["tokens"] > 16_000
    assert cli(*recorded, "--budget", "16k").json["tokens"] <= 16_000
    assert cli("context", "--json").json["budget"] == 16_000


def test_why_says_when_a_step_is_yet_to_come(cli, long_session):
    assert "step 10, which at step 3 was yet" in cli("context", "--at", 3, "--why", "TR-9").out


def test_at_shows_nothing_later(cli, long_session):
    assert re.findall(r"^\[(TR-\d+)\]", cli("context", "--at", 3).out, re.M) == ["TR-1", "TR-2"]


def test_a_pinned_note_says_how_to_unpin_it(cli, long_session):
    assert "pin --undo step-22" in cli("note", "--pin", "Only [the] EU").out
    for _ in range(4):
        cli("add", "{}", "--tool", "ls", "--response", "a.tf")
    recent = "context", "--policy", "keep_last_n_steps:3"
    assert "Only [the] EU" in cli(*recent).out
    cli("pin", "--undo", "step-22")
    assert "Only [the] EU" not in cli(*recent).out


def test_a_users_policy_is_found_in_the_working_folder(cli, long_session, tmp_path, monkeypatch):
    (tmp_path / "my_rules.py").write_text("def newest(steps):\n    return steps[-4:]\n")
    monkeypatch.chdir(tmp_path)
    messages = cli("context", "--policy", "my_rules:newest", "--messages", "openai").json
    assert [m["content"][:6] for m in messages if m["role"] == "tool"] == [
        f"log {n}" for n in range(17, 21)
    ]


def test_task_shows_a_range_of_lines(cli, long_session):
    assert cli("task", "TR-2", "--lines", "10-11").out == "log 2 line 10\nlog 2 line 11\n"
    assert cli("task", "TR-2", "--lines", "40-", "--json").json["response"] == "log 2 line 40"


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("context --budget lots", 2, "lots"),
        ("context --policy nope", 2, "nope"),
        ("context --policy no_pruning --budget 1k", 1, "does not fit"),
        ("context --why TR-99", 1, "TR-99"),
        ("compress TR-1 TR-99", 1, "TR-99"),
        ("task TR-1 --lines x", 2, "10-40"),
        ("task TR-1 --lines 90-99", 1, "1 to 40"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(cli, long_session, arguments, status, words):
    before = cli("export").out
    outcome = cli(*arguments.split())
    assert (outcome.status, outcome.out) == (status, "")
    assert words in outcome.err
    assert cli("export").out == before


def test_reading_creates_no_database(cli, db):
    assert used(cli("context").out) == 0
    assert not db.exists()


def test_no_stored_escape_code_reaches_the_terminal(cli):
    cli("replay", CASES / "awkward-text.jsonl")
    shown = cli("context").out
    assert ":smile:" in shown
    assert "\x1b" not in shown


def test_replay_shows_compression_and_ends_where_context_does(cli, long_session, tmp_path):
    cli("export", "--output", trace := tmp_path / "logs.jsonl")
    played = cli("replay", trace, "--session", "again", "--budget", "2k").out
    assert re.search(r"fit  [\d,]+ → [\d,]+ tokens: .*compressed", played)
    assert f"{used(cli('context', '--budget', '2k').out):,} of 2,000 tokens" in played
    unpruned = cli("replay", trace, "-s", "again", "--budget", "2k", "--policy", "no_pruning")
    assert unpruned.out.count("over  the context does not fit") == 1


def test_why_gives_the_one_reason_that_applies_to_a_recorded_context(cli):
    cli("replay", "sample:checkout")
    asked = "context", "--policy", "recorded", "--why", "TR-1"
    assert "own compaction removed it." in " ".join(cli(*asked).out.split())
    assert "filled the budget" in " ".join(cli(*asked, "--budget", 3000, "--at", 11).out.split())

import json
import re

from tests.cli.test_usage import call, load
from tests.paths import CASES
from tests.programs import jsonl


def task(text):
    return {"type": "task", "content": text}


def compaction(summary="", **extra):
    return {"type": "compaction", "content": summary, "extra": extra}


def shell(command, **outcome):
    return call("Bash") | {"args": {"command": command}} | outcome


def losses(cli, *lines):
    load(cli, "run", *lines)
    found = cli("compactions", "-s", "run", "--json").json
    return [[(loss["kind"], loss["id"]) for loss in each["lost"]] for each in found]


def test_a_compaction_has_its_sizes_what_it_kept_and_lost_and_what_was_read_again(cli):
    cli("replay", CASES / "recorded" / "claude-compaction.jsonl")
    [found] = cli("compactions", "--json").json
    assert (found["tokens_before"], found["tokens_after"]) == (30_410, 15_300)
    assert found["kept"] == ["TR-4"]
    assert "Never edit the migrations folder." in [loss["text"] for loss in found["lost"]]
    assert [(each["id"], each["of"]) for each in found["rereads"]] == [("TR-5", "TR-1")]


def test_instructions_come_first_then_delegations_files_and_errors(cli):
    edit = call("Edit") | {"args": {"file_path": "a.py", "old_string": "x", "new_string": "y"}}
    asked = {"type": "task", "direction": "out", "content": "Audit the payment logs"}
    lines = shell("make lint", error="E501 too long"), edit, asked, task("Never push to main")
    assert losses(cli, *lines, compaction("Nothing much.")) == [
        [("instruction", "step-4"), ("delegation", "TR-3"), ("file", "TR-2"), ("error", "TR-1")]
    ]


def test_what_the_summary_says_or_was_settled_is_no_loss(cli):
    edit = call("Edit") | {"args": {"file_path": "/a/b.py", "old_string": "x", "new_string": "y"}}
    fixed = shell("make lint", error="E501 too long"), shell("make lint -j4")
    lines = task("Never push to main"), task("yes"), edit, *fixed, shell("grep x a", error="exit 1")
    assert losses(cli, *lines, compaction("The user said: never push to main.\nEdited b.py.")) == [
        []
    ]


def test_what_only_the_last_summary_had_is_lost_when_the_next_lacks_it(cli):
    first, second = compaction("Rule: never push to main"), compaction("Tests pass")
    assert losses(cli, task("Never push to main"), first, call(), second) == [
        [],
        [("instruction", "step-1")],
    ]


def test_an_encrypted_summary_is_said_to_be_so(cli):
    load(cli, "run", task("Never push to main"), call(), compaction(encrypted=True))
    shown = cli("compactions", "-s", "run").out
    assert "It is encrypted" in shown
    assert "not in the summary" not in shown


def test_a_session_that_never_compacted_says_so(cli):
    cli("replay", "sample:devops")
    assert "never compacted" in cli("compactions").out
    assert cli("compactions", "--json").json == []


def test_an_error_that_was_mended_after_one_summary_is_not_lost_at_the_next(cli):
    failure = shell("make lint", error="line too long")
    lines = failure, compaction("make lint: line too long"), shell("make lint"), compaction("Done")
    assert losses(cli, *lines) == [[], []]


def test_a_delegation_that_is_answered_only_after_the_compaction_was_open(cli):
    text = (CASES / "recorded" / "codex-fork" / "parent.jsonl").read_text()
    records = [json.loads(line) for line in text.splitlines()]
    compacted = {"type": "compacted", "payload": {"message": "Nothing much."}}
    for at, lost in ((13, ["TR-2"]), (19, [])):
        cli("import", "-", "-s", f"at-{at}", stdin=jsonl([*records[:at], compacted, *records[at:]]))
        [found] = cli("compactions", "-s", f"at-{at}", "--json").json
        assert [each["id"] for each in found["lost"] if each["kind"] == "delegation"] == lost


def test_all_lists_each_sessions_compactions_as_it_does_itself(cli):
    assert cli("compactions", "--all").out == "No session has a compaction.\n"
    cli("import", "sample:checkout", "sample:two-agents")
    load(cli, "run", task("Use DB_PASS=swordfish"), compaction("One."), compaction("Two."))
    found = cli("compactions", "--all", "--json").json
    assert sorted(each["session"] for each in found) == ["checkout", "run", "run"]
    assert "swordfish" not in str([each["title"] for each in found])
    for name in ("checkout", "run"):
        own = [each for each in found if each["session"] == name]
        alone = cli("compactions", "-s", name, "--json").json
        assert [{key: each[key] for key in alone[0]} for each in own] == alone
    out = cli("compactions", "--all").out
    assert re.search(r"The checkout.* checkout +2026-06-09 +18k +9\S+ +3 +1\n", out)
    assert "3 compactions in 2 sessions.\nRead again after them: 1 result, for 1,329 tokens." in out
    assert max(map(len, out.split("\n"))) <= 80
    assert {cli("compactions", "--all", wrong).status for wrong in ("--full", "--at=3")} == {2}

import json
import re

import pytest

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


def said(text):
    return {"type": "message", "content": text}


def edit(path):
    return call("Edit") | {"args": {"file_path": path, "old_string": "x", "new_string": "y"}}


def only(cli, *lines):
    load(cli, "run", *lines)
    [found] = cli("compactions", "-s", "run", "--json").json
    return found


@pytest.mark.parametrize(
    "rule",
    [
        "British spelling in comments and docs.",
        "The billing folder belongs to another team.",
        "Ask me before adding a dependency.",
        "Hands off the generated protobuf files.",
        "Never rename the parser module.",
    ],
)
def test_a_rule_is_listed_and_the_finished_request_beside_it_is_not(cli, rule):
    work = shell("mv parser.py reader.py"), said("I renamed the parser module to reader.")
    asked = task(f"Rename the parser module to reader. {rule}")
    found = only(cli, asked, *work, task("Is the linter happy?"), said("Yes."), compaction("Hi."))
    assert [each["missing"] for each in found["lost"]] == [[rule]]
    assert [each["text"] for each in found["finished"]] == ["Is the linter happy?"]
    assert "finished or left behind: 1 message." in cli("compactions", "-s", "run").out


def test_a_ban_that_the_summary_turned_into_an_order_is_lost(cli):
    lines = task("Never edit the migrations folder."), compaction("Edit the migrations folder.")
    assert losses(cli, *lines) == [[("instruction", "step-1")]]


@pytest.mark.parametrize(
    ("since", "is_open"),
    [
        ([], True),
        ([edit("other.go")], True),
        ([edit("cart.go")], False),
        ([shell("cd src && go build -v ./cart")], False),
        ([task("Now the docs"), edit("README.md")], False),
        ([shell(f"ls {n}") for n in range(20)], False),
    ],
)
def test_a_failure_is_open_only_if_nothing_since_may_have_settled_it(cli, since, is_open):
    failure = shell("git pull && go build ./...", error="cart.go:3: undefined: total")
    found = only(cli, failure, *since, compaction("Hi."))
    assert "TR-1" in [each["id"] for each in found["lost" if is_open else "finished"]]


def test_a_long_report_is_a_finding_and_a_committed_file_is_finished(cli):
    report = "\n".join(f"Problem {n}: the cache of shop{n} is stale." for n in range(20))
    review = {"type": "task", "direction": "out", "content": "Review", "output": report}
    found = only(cli, review, edit("a.py"), shell("git commit -am x"), compaction("Reviewed."))
    assert [each["kind"] for each in found["lost"]] == ["finding"]
    assert [each["text"] for each in found["finished"]] == ["a.py"]


def test_lines_that_the_agent_had_count_as_read_again_once_whatever_the_call(cli):
    def lines(start, end):
        return "\n".join(f"total_{n} = price_{n} * quantity_{n}" for n in range(start, end))

    first, wider = shell("head a.py", output=lines(0, 10)), shell("cat a.py", output=lines(0, 90))
    found = only(
        cli, first, compaction("Hi."), wider, shell("sed -n 1,5p a.py", output=lines(0, 5))
    )
    [reread] = found["rereads"]
    assert (reread["id"], reread["of"]) == ("TR-2", "TR-1")
    assert 50 < reread["tokens"] < 150


def recorded(cli, name):
    cli("replay", CASES / name)
    [found] = cli("compactions", "--json").json
    return found


def test_fetching_a_finished_report_again_is_a_forgotten_repeat(cli):
    [reread] = recorded(cli, "brief/refetch.jsonl")["rereads"]
    [repeat] = cli("repeats", "--json").json
    assert (repeat["cause"], repeat["tokens"]) == ("forgotten", reread["tokens"])


def test_a_veto_is_a_refusal_and_a_build_that_later_passed_is_not_lost(cli):
    lost = recorded(cli, "brief/veto.jsonl")["lost"]
    assert [(each["kind"], each["id"]) for each in lost] == [("refusal", "TR-1"), ("file", "TR-3")]


def test_the_arguments_of_a_slash_command_can_be_lost(cli):
    [loss] = recorded(cli, "brief/slash-goal.jsonl")["lost"]
    assert "Never touch vendor/." in loss["missing"]


def test_a_windows_file_that_the_summary_names_is_not_lost(cli):
    lost = recorded(cli, "outside/claude-windows.jsonl")["lost"]
    assert [each["kind"] for each in lost] == ["error"]


def test_the_report_lists_losses_masked_and_explains_an_encrypted_summary(cli, tmp_path):
    rule = task("Never push to main. Always use DB_PASS=swordfish99 there.")
    load(
        cli, "run", rule, shell("make DB_PASS=swordfish99", error="no"), compaction(encrypted=True)
    )
    cli("report", "-s", "run", "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    section = page.partition('id="compactions"')[2].partition("</section>")[0]
    assert "Never push to main." in section and "swordfish" not in page
    assert page.count("It is encrypted") == 2

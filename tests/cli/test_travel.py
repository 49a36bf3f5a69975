import json

import pexpect
import pytest

from memcli import ActionStep, DelegationStep, Memory
from memcli.text.colours import uncoloured
from tests.programs import call_line, jsonl, terminal, write_trace

COMPACTION = {"type": "compaction", "content": "So far"}


@pytest.fixture
def trace(tmp_path):
    """Step 1 is a task, 2 to 4 are calls, 5 is a compaction, and 6 repeats step 2."""
    calls = [call_line(number, f"output{number}") for number in (1, 2, 3, 1)]
    lines = [{"type": "task", "direction": "in", "content": "Go"}, *calls[:3], COMPACTION, calls[3]]
    return write_trace(tmp_path / "run.jsonl", lines)


@pytest.fixture
def typed(cli, trace):
    cli("replay", trace, "--max-size", 2)
    return lambda *lines: cli(stdin="\n".join(lines))


def last_json(outcome):
    return json.loads(outcome.out[outcome.out.index("\n") :])


def ids(rows):
    return [row["id"] for row in rows]


def test_the_cursor_moves_by_steps_and_ids_and_stops_at_the_ends(typed):
    moves = ["prev", "goto TR-2", "next 2", "goto start", "prev 9", "goto 6", "next", "next"]
    places = [line.split("  ")[0].split(":")[0] for line in typed(*moves).out.splitlines()]
    assert places == [
        *("Step 5 of 6", "Step 3 of 6", "Step 5 of 6", "Step 1 of 6"),
        *("At the start, before the first step.", "Step 6 of 6", "At the end", "At the end"),
    ]


def test_a_bad_place_leaves_the_cursor_where_it_was(typed):
    outcome = typed("goto 2", "goto 7", "goto nowhere", "goto -1", "next 0", "memory --json")
    assert "There is no step 7: the session's last is 6" in outcome.err
    assert ids(last_json(outcome)) == ["TR-1"]


def test_the_cursor_passes_over_erased_steps(typed):
    outcome = typed("forget TR-2 --yes", "goto 3", "goto 2", "next", "prev")
    assert "step-3 was erased" in outcome.err
    assert [line[:6] for line in outcome.out.splitlines()[1:]] == ["Step 2", "Step 4", "Step 2"]


@pytest.mark.parametrize(
    "line",
    [
        *("memory", "history", "log", "context", "task TR-1", "memoryTask TR-1", "usage"),
        *("repeats", "compactions", "search output3", "links TR-1", "diff"),
    ],
)
def test_commands_answer_as_of_the_cursor_as_they_do_with_at(cli, typed, line):
    outcome = typed("goto 3", f"{line} --json")
    assert "As of step 3 of 6." in outcome.err
    assert last_json(outcome) == cli(*line.split(), "--at", 3, "--json").json
    assert typed("goto 3", "goto end", f"{line} --json").out.endswith(
        now := cli(*line.split(), "--json").out
    )
    assert now != outcome.out.partition("\n")[2]


def test_statements_are_those_made_so_far(cli):
    cli("replay", "sample:debate")
    rows = cli("statements", "--json").json
    assert cli("statements", "--at", rows[2]["step"], "--json").json == rows[:3]


def test_usage_counts_only_the_requests_made_so_far(cli):
    cli("replay", "sample:checkout")
    last = cli("log", "--last", 1, "--json").json[0]["step"]

    def requests(*options):
        return sum(
            row["requests"] for row in cli("usage", "--by", "model", *options, "--json").json
        )

    assert (
        0 < requests("--at", 3) < requests("--at", last // 2) < requests("--at", last) == requests()
    )


def test_the_cursor_belongs_to_one_session(cli, typed):
    cli("add", "Elsewhere", "-s", "other")
    outcome = typed("goto 1", "memory -s other --json")
    assert (ids(last_json(outcome)), outcome.err) == (["TR-1"], "")
    assert "TR-4" in typed("goto 1", "use other", "use run", "memory").out
    assert typed("goto 1", "sessions").err == ""


def test_writes_go_to_the_present_and_say_so(cli, typed):
    outcome = typed("goto 3", "note Later", "log --json")
    assert "as it is now, not as it was at step 3. `:goto end` goes there." in outcome.err
    assert "As of step 3 of 7." in outcome.err
    assert cli("log", "--last", 1, "--json").json[0]["step"] == 7
    assert "cannot be cleared as it was at step 3" in typed("goto 3", "memory clear").err
    assert len(cli("memory", "--json").json) == 2


def test_options_about_the_present_do_not_go_with_at(cli, typed):
    assert cli("memory", "--watch", "--at", 1).status == 2
    assert cli("compare", "run", "--at", 1).status == 2
    assert cli("repeats", "--all", "--at", 1).status == 2
    assert "TR-3" in typed("goto 1", "search output3 --all").out
    assert "Only the REPL has a cursor" in cli("goto", 1).err


def test_diff_shows_what_entered_and_left(cli, typed):
    def moves(kind, *arguments):
        found = cli("diff", *arguments, "--json").json[kind]
        return [(each["step"], each["before"], each["after"]) for each in found]

    assert moves("memory", "--at", 4) == [(2, "completed", None), (4, None, "completed")]
    gone = [(step, "whole", None) for step in (1, 2, 3, 4)]
    assert moves("context", "--at", 5) == [*gone, (5, None, "whole")]
    assert moves("context", "--at", 5, "--policy", "no_pruning") == []
    assert moves("memory", 2, "--at", 6) == moves("memory", 6, "--at", 2) != []
    assert "1 pruned by size." in cli("diff", "--at", 4).out


def test_diff_shows_news_of_a_task(cli, db):
    with Memory(db) as memory:
        memory.add_all([DelegationStep("Weather?", "sky", "900"), ActionStep("wait")])
        memory.update("900", response="Snow")
    assert cli("diff", "--json").json["memory"][0]["after"] == "completed"
    assert "Submitted" in cli(stdin="goto 900\ntask 900").out


def test_log_starts_from_a_step(cli, typed):
    def steps(*options):
        return [row["step"] for row in cli("log", *options, "--json").json]

    assert steps("--from", 4) == [4, 5, 6]
    assert steps("--from", 2, "--first", 2) == steps("--from", 2, "--at", 3) == [2, 3]


def test_replay_without_a_file_plays_the_current_session(cli, trace):
    assert "has no steps to play" in cli("replay").err
    first = cli("replay", trace).out
    trace.unlink()
    assert cli("replay").out == first
    assert "pruned by size" in cli("replay", "--max-size", 1).out
    assert len(cli("memory", "--json").json) == 4
    assert cli("replay", "--follow").status == 2


def test_the_recorded_policy_is_replayed_without_a_budget(cli, tmp_path):
    trace = write_trace(tmp_path / "big.jsonl", [call_line(n, "word " * 9000) for n in range(3)])
    assert "shortened 0 times" in cli("replay", trace, "--policy", "recorded").out
    assert "shortened 0 times" not in cli("replay", "--policy", "recorded", "--budget", "16k").out


def test_following_shows_what_a_replay_would_in_the_same_order(cli, tmp_path):
    trace = write_trace(tmp_path / "live.jsonl", [call_line(1)])
    screen = terminal("replay", trace, "--follow", "--max-size", 1)
    screen.expect_exact("Ctrl-C stops.")
    with trace.open("a") as stream:
        stream.write(jsonl([call_line(2), COMPACTION, call_line(3)]))
    screen.expect(r"cut +TR-2.*size")
    followed = uncoloured(screen.before + screen.after).strip("\r\n").splitlines()
    screen.sendintr()
    screen.expect(pexpect.EOF)
    assert followed == cli("replay").out.splitlines()[2:7]
    assert "compacted" in followed[2]

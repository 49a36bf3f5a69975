from datetime import UTC, datetime

import pytest

from memcli import ActionStep, Memory, TaskStep
from tests.invented import claude_transcript
from tests.paths import CASES

FINDS = {"FAILED": "TR-2", "afterwards": "TR-5", "失败": "TR-6"} | dict.fromkeys(
    ["can't", "us-east-2", "app/db.py", "arn:aws:iam", "ImportError: cannot import", "user by id"],
    "TR-7",
)


@pytest.fixture(autouse=True)
def awkward(cli):
    assert cli("replay", CASES / "awkward-text.jsonl", "--json").status == 0


def test_awkward_text_is_found(cli):
    assert {text: cli("search", text, "--json").json[0]["id"] for text in FINDS} == FINDS


@pytest.mark.parametrize("text", ["NOT", '"', "", "a AND (", "*"])
def test_nothing_in_a_query_is_syntax(cli, text):
    outcome = cli("search", text)
    assert (outcome.status, outcome.out) == (0, "")


def test_hits_print_as_text(cli):
    out = cli("search", "warning checkout_total emoji").out
    assert "[bold]api" in out and ":smile:" in out and "FAILED checkout_total" in out
    assert "\x1b" not in out


def test_all_searches_other_sessions_too(cli):
    cli("add", "Deploy to Oslo", "-s", "trip")
    assert cli("search", "oslo", "--json").json == []
    (hit,) = cli("search", "oslo", "--all", "--since", "1h", "--state", "submitted", "--json").json
    assert hit.items() >= {"session": "trip", "step": 1, "snippet": "Deploy to Oslo"}.items()
    assert cli("search", "oslo", "--all", "--until", "2020-01-01", "--json").json == []


def test_a_bad_time_is_wrong_usage(cli):
    outcome = cli("search", "x", "--since", "soon")
    assert outcome.status == 2 and "is not a time" in outcome.err


def test_loose_hits_are_set_apart_from_exact_ones(cli):
    for request in ("A ferry for the night", "Book the night ferry"):
        cli("add", request, "-s", "trip")
    exact, loose = cli("search", "night ferry", "-s", "trip").out.split("These match loosely:")
    assert "TR-2" in exact and "TR-1" in loose
    hits = cli("search", "night ferry", "-s", "trip", "--json").json
    assert [hit["exact"] for hit in hits] == [True, False]
    assert cli("search", "ferry book", "-s", "trip").out.startswith("No exact match.")


def test_one_session_cannot_fill_the_page_even_with_its_sub_agents(cli, db, tmp_path):
    for agent in (None, "a1", "a2"):
        said = ["ferry ferry"] * 250
        claude_transcript(tmp_path, "loud", "Talk", *said, agent=agent)
    claude_transcript(tmp_path, "quiet", "Plan the trip", "There is one night ferry to take")
    cli("import")
    hits = cli("search", "ferry", "--all", "--json").json
    assert (len(hits), hits[-1]["session"]) == (20, "quiet")
    assert [hit["score"] for hit in hits] == sorted((hit["score"] for hit in hits), reverse=True)
    loud, quiet, advice = cli("search", "ferry", "--all").out.split("\n\n")
    assert loud.startswith("Talk  loud · ") and loud.count("ferry ferry") == 3
    assert quiet.startswith("Plan the trip  quiet · ") and "-s SESSION" in advice


def test_sessions_have_a_masked_title_and_local_times(cli, db, los_angeles):
    name, time = "trip", datetime(2026, 3, 2, 1, 30, tzinfo=UTC)
    with Memory(db, name, max_size=1) as memory:
        memory.add(TaskStep("Use DB_PASS=swordfish", timestamp=time))
        for result in ("the ferry is late", "rain"):
            memory.add(ActionStep("look", observation=result, timestamp=time))
    assert cli("search", "ferry", "--all").out.split("\n") == [
        "Use DB_PASS=[REDACTED]  trip · 2026-03-01",
        "  TR-1  look · completed · 2026-03-01 17:30",
        "    the ferry is late",
        "",
    ]

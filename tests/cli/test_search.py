import pytest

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

"""`usage` over many sessions: local periods, the list of sessions, and the cache behind them."""

import random
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from memcli.session import usage
from memcli.session.catalog import Catalog
from memcli.store import derived
from memcli.text import tokens
from tests.cli.test_usage import call, load, request
from tests.paths import CASES
from tests.programs import memcli_process, write_trace

ZONES = ("UTC", "America/Los_Angeles", "Asia/Kathmandu", "Australia/Lord_Howe")


@pytest.fixture
def zone(monkeypatch):
    """Set the local time zone."""
    with monkeypatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()


def at(moment, size=100):
    return request(size, time=moment)


def requests_by(cli, by, *more):
    rows = cli("usage", "--all", "--by", by, "--json", *more).json
    return {row[by]: row["requests"] for row in rows}


def cached(db):
    with closing(sqlite3.connect(db)) as sql:
        return [text for (text,) in sql.execute("SELECT json FROM derived")]


def fail(*_):
    raise AssertionError("It was worked out again.")


def test_an_evening_in_los_angeles_is_one_day(cli, zone):
    cli("import", CASES / "local-day.jsonl")
    zone("UTC")
    assert requests_by(cli, "day") == {"2026-06-10": 1, "2026-06-11": 1}
    zone("America/Los_Angeles")
    assert requests_by(cli, "day") == {"2026-06-10": 2}


@pytest.mark.parametrize(
    ("name", "midnight", "day"),
    [
        ("Asia/Kathmandu", "2026-05-31T18:15Z", "2026-06-01"),
        ("Asia/Kolkata", "2026-05-31T18:30Z", "2026-06-01"),
        ("America/St_Johns", "2026-06-01T02:30Z", "2026-06-01"),
        ("America/Los_Angeles", "2026-03-08T08:00Z", "2026-03-08"),
        ("America/Los_Angeles", "2026-03-09T07:00Z", "2026-03-09"),  # After a day of 23 hours.
        ("America/Los_Angeles", "2026-11-02T08:00Z", "2026-11-02"),  # After one of 25.
    ],
)
def test_a_day_begins_at_local_midnight(cli, zone, name, midnight, day):
    before = datetime.fromisoformat(midnight) - timedelta(microseconds=1)
    load(cli, "run", at(before.isoformat()), call(), at(midnight), call())
    zone(name)
    eve = str(datetime.fromisoformat(day).date() - timedelta(days=1))
    assert requests_by(cli, "day") == {eve: 1, day: 1}


def test_weeks_begin_on_monday_and_periods_come_in_order(cli, zone):
    days = "2027-01-04", "2027-01-03", "2026-12-28", "2026-12-27"
    load(cli, "run", *(line for day in days for line in (at(f"{day}T12:00Z"), call())))
    zone("UTC")
    weeks, months = (list(requests_by(cli, by).items()) for by in ("week", "month"))
    assert weeks == [("2026-12-21", 1), ("2026-12-28", 2), ("2027-01-04", 1)]
    assert months == [("2026-12", 2), ("2027-01", 2)]


@pytest.fixture
def three_sessions(cli, tmp_path):
    def add(name, task, cost, size=100, **about):
        lines = {"type": "task", "content": task}, request(size, cost=cost), call()
        load(cli, name, *lines, **about)

    (tmp_path / "shop").mkdir()
    add("wordy", "Read it all", 3, size=9000, project=str(tmp_path / "farm"))
    add("lead", "Plan the sale", 2, project=str(tmp_path / "shop"))
    add("helper", "Count the stock", 2, project=str(tmp_path / "shop"), parent="lead")


def titles_and_costs(outcome):
    rows = [line.split() for line in outcome.out.splitlines() if "$" in line]
    return [(" ".join(row[:-4]), row[-1]) for row in rows]


@pytest.mark.usefixtures("three_sessions")
def test_sessions_are_listed_by_title_with_their_sub_agents_and_the_dearest_first(cli):
    assert titles_and_costs(cli("usage", "--all")) == [
        ("Plan the sale lead", "$4.00"),
        ("Read it all wordy", "$3.00"),
        ("Total", "$7.00"),
    ]
    assert titles_and_costs(cli("usage", "--all", "--by", "session")) == [
        ("Plan the sale lead", "$2.00"),
        ("↳ Count the stock helper", "$2.00"),
        ("Read it all wordy", "$3.00"),
        ("Total", "$7.00"),
    ]


@pytest.mark.usefixtures("three_sessions")
def test_here_and_agent_choose_the_sessions(cli, monkeypatch, tmp_path):
    cli("import", CASES / "local-day.jsonl", "-s", "claude")
    monkeypatch.chdir(tmp_path / "shop")

    def chosen(*options):
        return {row["session"]: row["parent"] for row in cli("usage", *options, "--json").json}

    assert chosen("--all", "--here") == chosen("--here") == {"lead": None, "helper": "lead"}
    assert chosen("--agent", "claude") == {"claude": None}
    assert chosen("--here", "--agent", "claude") == {}


def test_a_secret_in_a_title_is_masked(cli):
    secret = "ghp_" + "a1B2" * 9
    load(cli, "run", {"type": "task", "content": f"Use {secret}"}, request(100), call())
    shown = cli("usage", "--all").out
    assert "Use " in shown
    assert "a1B2" not in shown


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_cached_results_equal_fresh_ones_whatever_happens(cli, monkeypatch, tmp_path, zone, seed):
    chance, start = random.Random(seed), datetime(2026, 3, 28, tzinfo=UTC)
    files = {name: [] for name in ("a", "b", "c")}

    def moment():
        return (start + timedelta(minutes=chance.randrange(9000))).isoformat()

    def turn():
        model = chance.choice(["gpt-4o", "claude-sonnet-4-5", "ours"])
        size, key = chance.randrange(1000, 300_000), f"k{chance.randrange(25)}"  # Some are copies.
        asked = request(size, model, chance.randrange(99), key=key, time=moment())
        return [asked, call(chance.choice("xyz"), "word " * chance.randrange(200))]

    for _ in range(12):
        name, change = chance.choice(list(files)), chance.random()
        lines = files[name]
        if change < 0.6 or not lines:
            lines += [*turn(), *turn(), *[{"type": "compaction"}] * (change < 0.15)]
        elif change < 0.8:
            lines[:2] = turn()
        else:
            cli("forget", *([] if change > 0.93 else ["TR-2"]), "-s", name, "--yes")
        write_trace(path := tmp_path / f"{name}.jsonl", lines)
        cli("import", path)
        zone(chance.choice(ZONES))
        for by in ("day", "session", "tool"):
            asked = (
                "usage",
                "--all",
                "--json",
                "--by",
                by,
                *chance.choice([[], ["--since", moment()]]),
            )
            with monkeypatch.context() as patch:
                patch.setattr(derived.Derived, "_cached", lambda *_: {})
                patch.setattr(derived.Derived, "_save", lambda *_: None)
                fresh = cli(*asked).json
            assert cli(*asked).json == fresh
            with monkeypatch.context() as patch:
                patch.setattr(usage, "charges", fail)
                patch.setattr(usage, "_find_tool_use", fail)
                assert cli(*asked).json == fresh


def test_since_counts_a_result_only_in_the_later_requests(cli):
    days = (at(f"2026-05-0{day}T12:00Z", 5000) for day in (2, 3, 4))
    later = (line for each in days for line in (each, call("fetch", "")))
    load(cli, "run", at("2026-05-01T12:00Z", 5000), call("fetch", "word " * 1000), *later)
    options = [], ["--since", "2026-05-03T00:00Z"]
    whole, recent = (cli("usage", "--all", "--by", "tool", "--json", *o).json[0] for o in options)
    assert recent["result_tokens"] * 3 == whole["result_tokens"] * 2 > 0


def test_an_update_of_memcli_or_its_prices_voids_the_cache(cli, monkeypatch):
    load(cli, "run", at("2026-05-01T12:00Z"), call())
    cli("usage", "--all")
    monkeypatch.setattr("memcli.analysis.usage.cost_of", lambda *_: 7.0)
    assert "$7.00" not in cli("usage", "--all").out
    monkeypatch.setattr(derived, "code_version", lambda: 1)
    assert "$7.00" in cli("usage", "--all").out


def test_a_request_without_a_time_is_priced_anew(cli, db):
    load(cli, "run", request(100), call())
    assert (requests_by(cli, "day"), cached(db)) == ({None: 1}, [])


def test_estimated_tokens_are_counted_again_once_there_is_a_vocabulary(cli, db, monkeypatch):
    if not tokens.TokenCounter().exact:
        pytest.skip("It needs a tiktoken vocabulary.")
    load(cli, "run", request(100), call())
    with monkeypatch.context() as patch:
        patch.setattr(tokens, "_vocabulary", lambda _: None)
        requests_by(cli, "tool")
    assert cached(db) == ['[["read"],[],false]']
    requests_by(cli, "tool")
    assert cached(db) == ['[["read"],[],true]']


def test_a_locked_or_read_only_database_gives_the_same_and_is_not_written(cli, db, monkeypatch):
    load(cli, "run", at("2026-05-01T12:00Z"), call())
    with closing(sqlite3.connect(db)) as other:
        other.execute("BEGIN IMMEDIATE")
        assert requests_by(cli, "tool") == {"read": 1}
    monkeypatch.setattr("memcli.store.database._is_frozen", lambda _: True)  # Root may write any.
    assert (requests_by(cli, "tool"), cached(db)) == ({"read": 1}, [])


@pytest.mark.parametrize("what", [[], ["TR-1"]])
def test_erasing_takes_what_was_cached(cli, db, what):
    load(cli, "run", at("2026-05-01T12:00Z"), call("zanzibar"), at("2026-05-01T13:00Z"), call())
    requests_by(cli, "tool")
    assert "zanzibar" in "".join(cached(db))
    assert cli("forget", *what, "-s", "run", "--yes").status == 0
    assert cached(db) == []
    assert not any(b"zanzibar" in file.read_bytes() for file in db.parent.glob(f"{db.name}*"))


def test_what_was_worked_out_during_an_erase_is_not_stored(cli, db):
    load(cli, "run", call("zanzibar"), call())

    def erased_meanwhile(_session):
        assert cli("forget", "TR-1", "-s", "run", "--yes").status == 0
        return "zanzibar"

    with closing(Catalog(db)) as catalog:
        derived.Derived("tools", erased_meanwhile, str).of(catalog.db, catalog.every())
    assert cached(db) == []


def test_masking_a_session_takes_what_was_cached(cli, db, tmp_path):
    secret = "ghp_" + "a1B2" * 9
    write_trace(path := tmp_path / "run.jsonl", [at("2026-05-01T12:00Z"), call(secret)])
    cli("import", path)
    requests_by(cli, "tool")
    assert secret in "".join(cached(db))
    assert cli("import", path, "--redact").status == 0
    assert cached(db) == []


def test_a_cached_report_loads_neither_prices_nor_sessions(cli):
    load(cli, "run", at("2026-05-01T12:00Z"), call())
    requests_by(cli, "tool")
    for by in ("day", "tool"):
        done = memcli_process("usage", "--all", "--by", by, env={"PYTHONPROFILEIMPORTTIME": "1"})
        loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
        assert "memcli.session.usage" in loaded
        assert not loaded & {"genai_prices", "memcli.session.session", "memcli.traces"}

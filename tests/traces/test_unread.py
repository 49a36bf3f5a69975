"""What agents have added to their files is read, and counts that are not get a notice."""

import json
import sqlite3
from contextlib import closing

import pytest

from memcli.log.events import steps_in
from tests.paths import CASES
from tests.traces.helpers import as_lines, calls, read, values_of

COUNTS = {"usage": {"inputTokens": 9, "outputTokens": 1}}


@pytest.mark.parametrize(
    ("name", "count", "peak", "cost"),
    [
        ("copilot-open", 2, 300_000, 3.175),
        ("copilot-closed", 2, 300_000, 3.175),
        ("pi-usage", 4, 1000, 0.25),
    ],
)
def test_every_request_counts_once(cli, name, count, peak, cost):
    assert cli("import", CASES / "outside" / f"{name}.jsonl").err == ""
    (row,) = json.loads(cli("usage", "--all", "--by", "session", "--json").out)
    assert (row["requests"], row["peak_context"], row["cost"]) == (count, peak, pytest.approx(cost))


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("claude_code", {"type": "new", **COUNTS}),
        ("claude_code", {"type": "api-request", **COUNTS}),
        ("claude_code", {"type": "system", "subtype": "new", **COUNTS}),
        ("codex", {"type": "new", "payload": COUNTS}),
        ("codex", {"type": "event_msg", "payload": {"type": "new", "info": COUNTS}}),
        ("copilot_cli", {"type": "session.new", "data": COUNTS}),
        ("cursor_stream", {"type": "new", **COUNTS}),
        ("openhands", {"id": 99, "source": "agent", "action": "new", **COUNTS}),
        ("pi", {"type": "custom", "data": {"usage": {"input": 9}}}),
    ],
)
def test_counts_that_are_not_read_get_a_notice(name, record):
    known = values_of(name)
    assert read(known).notices == []
    assert read([*known, record, record]).notices == [
        f"standard input:{len(known) + 1}: memcli does not read the token counts in 2 records,"
        " from this line on. Usage may be too low."
    ]


def test_a_limit_a_repeated_total_and_a_bridge_get_none():
    more = [{"type": "mode", "max_output_tokens": 9}, {"type": "result", **COUNTS}]
    trace = read([*values_of("claude_code"), *more, {"type": "bridge-session"}])
    assert (trace.notices, trace.unknown) == ([], {})


@pytest.mark.parametrize(("execution", "count"), [("client", 1), ("server", 0)])
def test_a_search_for_tools_is_a_call_if_codex_ran_it(execution, count):
    about = {"call_id": "c", "execution": execution}
    items = [
        {"type": "message", "role": "user", "content": "Fire it"},
        {"type": "tool_search_call", "arguments": {"query": "kiln"}, **about},
        {"type": "tool_search_output", "tools": [{"name": "fire"}], **about},
    ]
    found = calls([{"type": "response_item", "payload": item} for item in items], strict=True)
    expected = ("tool_search", {"query": "kiln"}, '[{"name": "fire"}]')
    assert [(call.peer, call.tool_args, call.result) for call in found] == [expected] * count


def test_an_advisor_speaks_for_itself():
    (run,) = read(next(CASES.glob("*/claude-advisor.jsonl")).read_bytes()).runs
    assert [(step.who, step.text) for step in steps_in(run.entries)[1:]] == [
        ("advisor", "Look at the zebra rounding."),
        (None, "It rounds down."),
    ]


def test_a_remark_before_a_call_that_was_missed_is_not_doubled_on_an_upgrade(cli, db, tmp_path):
    def said(role, text):
        return {"type": "message", "role": role, "content": text}

    def save(execution):
        search = {"type": "tool_search_call", "call_id": "c", "execution": execution}
        found = search | {"type": "tool_search_output", "tools": []}
        items = said("user", "Go"), said("assistant", "I will look"), search, found
        lines = [
            {"type": "response_item", "payload": item, "timestamp": 1_700_000_000.5 + second}
            for second, item in enumerate([*items, said("assistant", "Done")])
        ]
        file.write_text(as_lines(lines))

    file = tmp_path / "rollout.jsonl"
    save("server")  # As older readers took every search.
    cli("import", file, "-s", "default")
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute("UPDATE sessions SET readers = 1")
    save("client")
    assert cli("import", file, "-s", "default").err == ""
    assert cli("export").out.count("I will look") == 1

import json
import random
from datetime import UTC, datetime
from statistics import median

import genai_prices
import pytest

from memcli.analysis.session import SessionAnalysis
from memcli.log.events import numbered
from memcli.text.tokens import TokenCounter
from memcli.traces import read_trace
from tests.paths import CASES, ROOT, TRACES, manifest, needs_shared
from tests.programs import jsonl

RECORDED = json.loads((ROOT / "tests" / "traces" / "recorded.json").read_text())
FIGURES = ("requests", "input_tokens", "cached_tokens", "output_tokens")


def request(size, model="gpt-4o", output=10, **more):
    line = {"type": "request", "model": model, "input_tokens": size, "output_tokens": output}
    return line | more


def call(tool="read", output="text"):
    return {"type": "call", "tool": tool, "output": output}


def load(cli, name, *lines, **about):
    outcome = cli("import", "-", "-s", name, stdin=jsonl([{"type": "session", **about}, *lines]))
    assert outcome.status == 0, outcome.err
    return outcome


def added_up(rows):
    return {name: sum(row[name] for row in rows) for name in FIGURES}


@pytest.mark.parametrize("name", RECORDED)
def test_each_recorded_case_gives_its_results(cli, name):
    expected = RECORDED[name]
    [session] = cli("replay", CASES / "recorded" / name, "--json").json["sessions"]
    assert (session["calls"] - session["inherited"], session["undone"], session["compactions"]) == (
        expected["own_calls"],
        expected["undone_calls"],
        expected["compactions"],
    )
    assert added_up(cli("usage", "--json").json) == {name: expected[name] for name in FIGURES}
    shown = cli("context", "--policy", "recorded", "--messages", "plain").json
    text = "\n".join(message["content"] for message in shown)
    assert [each for each in expected["in_recorded_context"] if each not in text] == []
    assert [each for each in expected["not_in_recorded_context"] if each in text] == []


@needs_shared
@pytest.mark.parametrize("entry", [e for e in manifest() if "usage" in e], ids=lambda e: e["file"])
def test_usage_is_what_the_public_traces_report(cli, entry):
    cli("replay", TRACES / entry["file"], "--json")
    rows = [row for row in cli("usage", "--json").json if not row["parent"]]
    assert added_up(rows) | {"peak_context": max(r["peak_context"] for r in rows)} == entry["usage"]
    costs = {"entire-cli-compact2.jsonl": 13.43, "gitsync-169.jsonl": 18.21}
    if cost := costs.get(entry["file"].partition("/")[2]):
        assert rows[0]["cost"] == pytest.approx(cost, abs=0.01)


@needs_shared
@pytest.mark.parametrize("folder", ["claude_code", "codex"])
def test_scaled_steps_account_for_the_growth_of_real_prompts(folder):
    errors = []
    for path in sorted((TRACES / folder).iterdir()):
        entries = list(numbered(read_trace(path).runs[0].entries))
        sizes = SessionAnalysis(entries, TokenCounter()).sizes
        scale, growths = sizes.scale(sizes.peak), sizes.growths(sizes.peak.model)
        errors += [
            abs(scale(g.counted, g.steps) / g.reported - 1) for g in growths if g.reported >= 500
        ]
    assert len(errors) > 100
    assert median(errors) <= 0.15


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-4-6", "gpt-5.4"])
def test_a_total_is_the_sum_of_each_requests_list_price(cli, model):
    chance, lines, expected = random.Random(model), [], 0
    for _ in range(60):
        read, written, fresh = (chance.randrange(most) for most in (300_000, 9000, 2))
        hour, time = written // 3, datetime(2026, chance.randint(2, 4), 5, tzinfo=UTC)
        counts = {"cache_write_tokens": written, "cache_write_1h_tokens": hour}
        size = read + written + fresh
        lines += [request(size, model, cached_tokens=read, time=time.isoformat(), **counts), call()]
        usage = genai_prices.Usage(
            input_tokens=size, cache_read_tokens=read, output_tokens=10, **counts
        )
        expected += genai_prices.calc_price(usage, model, genai_request_timestamp=time).total_price
    load(cli, "run", *lines)
    assert cli("usage", "-s", "run", "--json").json[0]["cost"] == pytest.approx(float(expected))


def test_an_unknown_model_has_no_cost_and_a_given_cost_stands(cli):
    lines = (
        request(100, "ours-1"),
        request(100, "ours-2", cost=0.5),
        request(10**6, "openai/gpt-4o", 0),
    )
    load(cli, "run", *lines, call())
    costs = {row["model"]: row["cost"] for row in cli("usage", "-s", "run", "--json").json}
    assert costs == {"ours-1": None, "ours-2": 0.5, "openai/gpt-4o": 2.5}
    shown = cli("usage", "-s", "run").out
    assert "$3.00+" in shown
    assert "list prices" in shown


def test_a_request_counts_once_in_the_session_that_ended_first(cli):
    early, late = ({"time": f"2026-05-0{day}T10:00:00Z"} for day in (1, 2))
    copied = request(100, key="a", **early)
    resumed = [copied | {"output_tokens": 30}, call() | early, request(200, key="b", **late)]
    load(cli, "resumed", *resumed, call() | late, project="/shop")
    load(cli, "first", copied, call() | early, project="/shop")

    def rows(by):
        found = cli("usage", "--all", "--by", by, "--json").json
        return {
            row[by]: (row["requests"], row["input_tokens"], row["output_tokens"]) for row in found
        }

    assert rows("session") == {"first": (1, 100, 30), "resumed": (1, 200, 10)}
    assert rows("day") == {"2026-05-01": (1, 100, 30), "2026-05-02": (1, 200, 10)}
    assert rows("project") == {"/shop": (2, 300, 40)}
    assert added_up(cli("usage", "--all", "--since", "2026-05-02", "--json").json)["requests"] == 1


def test_a_session_shows_its_sub_agents_beside_its_own_and_a_delegation_names_its_agent(cli):
    asked = {"type": "task", "direction": "out", "id": "a1", "content": "Look"}
    load(cli, "lead", request(1000), asked)
    load(cli, "helper", request(300), call(), parent="lead", task_id="a1")
    rows = cli("usage", "-s", "lead", "--json").json
    assert {row["session"]: row["input_tokens"] for row in rows} == {"lead": 1000, "helper": 300}
    shown = [line.split() for line in cli("usage", "-s", "lead").out.splitlines()]
    assert [row[:4] for row in shown[3:5]] == [
        ["1", "sub-agent", "1", "300"],
        ["Total", "2", "1.3k", "-"],
    ]
    assert cli("task", "a1", "-s", "lead", "--json").json["sub_agent"] == "helper"


def test_the_parts_of_a_prompt_are_scaled_and_the_rest_is_not_in_the_transcript(cli):
    cli("replay", "sample:checkout")
    prompt = cli("usage", "--at", "4", "--json").json
    parts = {part["tool"] or part["kind"]: part["tokens"] for part in prompt["parts"]}
    assert (prompt["step"], prompt["scale"]) == (4, pytest.approx(1.3, abs=0.01))
    assert sum(parts.values()) == prompt["tokens"]
    assert list(parts) == ["unseen", "Bash", "Read", "conversation"]
    assert parts["unseen"] == pytest.approx(9000, abs=60)
    assert cli("context", "--at", "4", "--json").json["reported_tokens"] == prompt["tokens"]
    assert f"provider counted {prompt['tokens']:,}" in cli("context", "--at", "4").err
    assert "There is no step 99" in cli("usage", "--at", "99").err


def test_a_result_costs_its_size_for_each_request_that_carries_it(cli):
    big = call("fetch", "word " * 1000)
    later = [request(5000), call(), request(5000), {"type": "compaction"}, request(900), call()]
    load(cli, "run", request(4000), big, *later)
    rows = {row["tool"]: row for row in cli("usage", "-s", "run", "--by", "tool", "--json").json}
    assert rows["fetch"]["result_tokens"] == pytest.approx(2 * 1000, rel=0.05)
    assert {tool: row["requests"] for tool, row in rows.items()} == {
        "fetch": 1,
        "read": 2,
        "(no tool)": 1,
    }


def test_a_trace_without_counts_says_so_and_is_left_out_of_all(cli):
    cli("replay", "sample:devops")
    outcome = cli("usage", "--json")
    [row] = outcome.json
    assert (row["requests"], row["estimated"], row["cost"]) == (9, True, None)
    assert "no token counts" in outcome.err
    assert "~9" in cli("usage").out
    assert cli("usage", "--all", "--json").json == []


@pytest.mark.parametrize("bad", [None, -5, "many", True, [], 1.5, 10**30])
def test_a_bad_count_costs_only_itself(cli, bad):
    outcome = load(cli, "run", request(100), call(), request(bad), call())
    assert "standard input:4: a request's input_tokens" in outcome.err
    assert "skipped" not in outcome.err
    [row] = cli("usage", "-s", "run", "--json").json
    assert added_up([row]) == dict(zip(FIGURES, (2, 100, 0, 20), strict=True))
    assert cli("usage", "-s", "run").status == 0


def test_stored_text_stays_text_in_usage_and_compactions(cli):
    name = "\x1b]0;x\x07[/bold]"
    lines = [{"type": "task", "content": f"Keep {name} safe"}, request(900, name), call(name)]
    load(
        cli,
        "run",
        *lines,
        request(999, name),
        {"type": "compaction", "content": name},
        project=name,
    )
    for command in ("usage", "usage --by tool", "usage --by project", "compactions --full"):
        shown = cli(*command.split(), "-s", "run").out
        assert "[/bold]" in shown
        assert "\x1b" not in shown


def test_long_names_keep_their_ends_and_the_table_its_width(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for name in ("one", "two"):
        load(cli, "a-long-name" * 9 + name, request(1, output=1), call(), project="/a" * 90 + name)
    rows = cli("usage", "--all", "--by", "project").out.splitlines()[1:3]
    assert sorted(row.split()[0][-3:] for row in rows) == ["one", "two"]
    assert [(len(row), row.split()[-1]) for row in rows] == [(80, "<$0.0001")] * 2
    rows = cli("usage", "--all").out.splitlines()[1:3]
    assert len({row.split()[1] for row in rows}) == 2
    assert max(map(len, rows)) <= 80


def test_one_request_is_not_scaled_and_a_compaction_after_it_is_marked(cli):
    load(cli, "run", call(), request(900), call(), {"type": "compaction"})
    shown = " ".join(cli("usage", "-s", "run").out.split())
    assert "└▲─── step 1, in 1 request" in shown
    assert "unscaled" in shown


def test_an_empty_session_claims_no_estimates(cli):
    outcome = cli("usage")
    assert "no requests" in outcome.out
    assert outcome.err == ""


def test_a_sub_agents_counts_are_not_marked_as_estimates_with_its_parents(cli):
    load(cli, "lead", call())
    load(cli, "helper", request(300), call(), parent="lead")
    own, theirs = (line.split() for line in cli("usage", "-s", "lead").out.splitlines()[2:4])
    assert (own[1], theirs[2:4]) == ("~1", ["1", "300"])


def test_a_replay_shows_where_steps_were_undone(cli):
    shown = cli("replay", CASES / "recorded" / "claude-rewind.jsonl").out
    assert "3 steps undone, from step 3" in shown

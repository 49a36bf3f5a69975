"""What requests cost: by tier, region, host and cache lifetime, with their side requests."""

import json
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import genai_prices
import pytest

from memcli import Memory
from memcli.analysis.prices import cost_of, rates_of
from memcli.log.events import Request
from memcli.messages.usage import counts_in, langchain_counts, pydantic_ai_counts
from tests.paths import CASES
from tests.programs import jsonl

PRICES = CASES / "prices"
NOW = datetime(2026, 12, 20, 10, tzinfo=UTC)
RIGHT = {
    "anthropic-compaction.json": {"cost": 1.10, "peak_context": 20_000},
    "bedrock-1h-cache.json": {"cost": 0.61503},
    "claude-advisor.jsonl": {"cost": 0.802006, "peak_context": 121_001},
    "claude-advisor-uncached.jsonl": {
        "cost": 0.5075,
        "peak_context": 41_000,
        "input_tokens": 123_000,
        "output_tokens": 2300,
    },
    "claude-control-1h.jsonl": {"cost": 0.74256},
    "claude-fallback.jsonl": {"cost": 1.55, "peak_context": 100_000},
    "claude-fast.jsonl": {"cost": 1.50},
    "claude-fast-short.jsonl": {"cost": 1.10},
    "claude-us-only.jsonl": {"cost": 0.825},
    "codex-fast.jsonl": {"cost": 2.00},
    "codex-priority.jsonl": {"cost": 0.795},
    "groq-model.json": {"cost": 0.0401},
    "local-model.json": {"cost": None},
    "openai-12h-cache.json": {"cost": 1.64},
    "openai-flex.json": {"cost": 0.40},
    "openrouter-free.json": {"cost": 0},
    "openrouter-own-cost.json": {"cost": 0.04},
    "xai-reasoning.json": {"cost": 0.90, "output_tokens": 40_000},
}


@pytest.fixture(autouse=True)
def fixed_day(monkeypatch):
    """A request without a time has today's price."""
    monkeypatch.setattr("memcli.session.usage.wall_clock", lambda: NOW)


def figures(cli, name):
    [row] = cli("usage", "--by", "session", "--json").json
    return {key: row[key] for key in RIGHT[name]}


def last_line(name):
    return json.loads((PRICES / name).read_text().splitlines()[-1])


@pytest.mark.parametrize("name", RIGHT)
def test_a_trace_has_the_right_cost(cli, name):
    assert cli("import", PRICES / name, "-s", "default").err == ""
    assert figures(cli, name) == RIGHT[name]


@pytest.mark.parametrize("format", ["memcli", "otlp"])
@pytest.mark.parametrize("name", [name for name in RIGHT if name.endswith(".jsonl")])
def test_an_export_has_the_same_cost(cli, tmp_path, name, format):
    cli("import", PRICES / name, "-s", "default")
    cli("--db", tmp_path / "other.db", "import", "-", stdin=cli("export", "--format", format).out)
    [row] = cli("--db", tmp_path / "other.db", "usage", "--all", "--by", "session", "--json").json
    assert {key: row[key] for key in RIGHT[name]} == RIGHT[name]


@pytest.mark.parametrize(
    "name",
    ["claude-advisor.jsonl", "claude-us-only.jsonl", "openai-flex.json", "xai-reasoning.json"],
)
def test_a_recorded_reply_has_the_same_cost(cli, db, name):
    if name.endswith(".jsonl"):
        reply = last_line(name)["message"]
    else:
        document = json.loads((PRICES / name).read_text())
        reply = document.get("response", document)
    with Memory(db) as memory:
        memory.record_reply(reply)
    assert figures(cli, name) == RIGHT[name]


def test_a_cost_that_a_reply_gives_covers_its_side_requests(cli, db, tmp_path):
    reply = last_line("claude-advisor.jsonl")["message"]
    reply["usage"]["cost"] = 0.5
    with Memory(db) as memory:
        memory.record_reply(reply)
    cli("--db", tmp_path / "other.db", "import", "-", stdin=cli("export").out)
    [row] = cli("--db", tmp_path / "other.db", "usage", "--all", "--by", "session", "--json").json
    assert (row["requests"], row["cost"]) == (3, 0.5)


def test_an_advisors_advice_is_found(cli):
    cli("import", PRICES / "claude-advisor.jsonl", "-s", "default")
    assert len(cli("search", "zebra", "--json").json) == 1


def test_a_model_that_declined_without_a_word_is_not_paid_for():
    usage = last_line("claude-fallback.jsonl")["message"]["usage"]
    usage["iterations"][0]["output_tokens"] = 0
    assert "sides" not in counts_in(usage)


def test_openrouters_fee_is_added_to_what_the_users_own_key_paid():
    usage = {"cost": 0.25, "is_byok": True, "cost_details": {"upstream_inference_cost": 5}}
    assert counts_in(usage)["cost"] == 5.25


def test_frameworks_pass_on_what_the_price_depends_on():
    usage = {"input_tokens": 100, "output_tokens": 10}
    about = {"service_tier": "flex", "model_provider": "groq", "token_usage": {"cost": 2}}
    expected = {"tier": "flex", "host": "groq", "cost": 2}
    assert expected.items() <= langchain_counts(usage, about).items()
    about = {"provider_name": "groq", "provider_details": {"service_tier": "flex", "cost": 2}}
    assert expected.items() <= pydantic_ai_counts(usage, about).items()


def test_a_compaction_is_taken_out_of_pydantic_ais_totals():
    details = {"input_tokens": 20, "output_tokens": 1, "message_iterations": 1}
    details |= {"compaction_input_tokens": 180, "compaction_output_tokens": 3}
    counts = pydantic_ai_counts({"input_tokens": 200, "output_tokens": 4, "details": details}, {})
    assert (counts["input_tokens"], counts["sides"][0]["input_tokens"]) == (20, 180)


@pytest.mark.parametrize(
    ("about", "dollars"),
    [
        ({"model": "anthropic:claude-sonnet-4-5"}, 3),
        ({"model": "claude-opus-4@20250514"}, 15),
        ({"model": "us.anthropic.claude-sonnet-4-5-20250929-v1:0"}, 3.3),
        ({"model": "my-proxy/claude-sonnet-4-5"}, 3),
        ({"model": "claude-opus-4.8-fast"}, 10),
        ({"model": "github_copilot/claude-opus-4.8-fast"}, 10),
        ({"model": "glm-4.6", "host": "zai"}, 0.6),
        ({"model": "cursor/grok-4.5"}, 2),
        ({"model": "deepseek-r1", "host": "ollama"}, None),
        ({"model": "gpt-oss:20b"}, None),
        ({"model": "lm_studio/openai/gpt-oss-20b"}, None),
        ({"model": "claude-sonnet-4-5", "tier": "fast"}, None),
        ({"model": "claude-sonnet-4-5", "tier": "batch"}, 1.5),
        ({"model": "claude-sonnet-4-5", "region": "mars"}, None),
        ({"model": "gpt-5.5", "tier": "flex", "timestamp": NOW.replace(month=6)}, None),
    ],
    ids=str,
)
def test_the_price_of_a_million_input_tokens(about, dollars):
    rates = rates_of(Request(**about), NOW)
    assert (rates and round(rates.input * 1e6, 6)) == dollars


def test_rates_are_those_of_the_size_asked_for():
    request = Request("claude-sonnet-4-5", input_tokens=10)
    sizes = None, 200_000, 200_001
    assert [rates_of(request, NOW, size).input for size in sizes] == [3e-6, 3e-6, 6e-6]


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-4-8", "gpt-5.5"])
def test_rates_give_the_packages_own_cost(model):
    draw = random.Random(1).randrange
    for _ in range(30):
        fresh, read, short, long, output = (draw(120_000) for _ in range(5))
        counts = {"input_tokens": fresh + read + short + long, "output_tokens": output}
        counts |= {"cache_write_tokens": short + long, "cache_write_1h_tokens": long}
        usage = genai_prices.Usage(cache_read_tokens=read, **counts)
        theirs = genai_prices.calc_price(usage, model, genai_request_timestamp=NOW).total_price
        ours = cost_of(Request(model, cached_tokens=read, **counts), NOW)
        assert ours == pytest.approx(float(theirs))


def long_reply(output_tokens, **message):
    line = last_line("claude-us-only.jsonl")
    usage = {"input_tokens": 100_000, "output_tokens": output_tokens}
    line["message"] |= {"content": [{"type": "text", "text": "ab " * 40_000}], "usage": usage}
    line["message"] |= message
    return jsonl([line])


def test_a_placeholder_makes_output_and_cost_lower_bounds(cli):
    cli("import", "-", "-s", "default", stdin=long_reply(2))
    [row] = cli("usage", "--json").json
    assert (row["output_tokens"], row["cost"]) == (2, 0.50005)
    assert (row["missing_output_tokens"], row["missing_cost"]) == (39_998, 0.99995)
    for command in (["usage"], ["usage", "--all"], ["report", "-o", "-"]):
        shown = " ".join(cli(*command).out.split())
        assert all(each in shown for each in ("2+", "$0.50+", "about 40k output tokens ($1.00)"))


@pytest.mark.parametrize(
    "reply", [long_reply(25_000), long_reply(2, stop_reason="end_turn")], ids=["likely", "final"]
)
def test_a_likely_or_final_count_is_no_placeholder(cli, reply):
    cli("import", "-", "-s", "default", stdin=reply)
    assert cli("usage", "--json").json[0]["missing_output_tokens"] == 0


def test_a_cache_miss_keeps_its_reason(cli):
    diagnostics = {"cache_miss_reason": {"type": "tools_changed"}}
    cli("import", "-", "-s", "default", stdin=long_reply(2, diagnostics=diagnostics))
    [request] = [line for line in cli("export", "--json").json if line["type"] == "request"]
    assert request["miss_reason"] == "tools_changed"


@pytest.mark.parametrize(("kept_lines", "cost"), [(None, 1.06), (7, 0.795)])
def test_a_session_from_earlier_readers_gets_its_prices(cli, db, tmp_path, kept_lines, cost):
    """Of its two priority requests, one that the file has lost stays as it was stored."""
    name, file = "codex-priority.jsonl", tmp_path / "rollout.jsonl"
    lines = (PRICES / name).read_text().splitlines(keepends=True)
    lines.insert(1, lines.pop(6))
    file.write_text("".join(lines))
    cli("import", file, "-s", "default")
    cli("note", "Ask about the barrels")
    before = cli("log", "--json").json
    with closing(sqlite3.connect(db)) as sql, sql:
        sql.execute("UPDATE events SET json = json_remove(json, '$.tier')")
        sql.execute("UPDATE sessions SET readers = 1")
        sql.execute("UPDATE sources SET stamp = rtrim(stamp, ', 0123456789)') || ')'")
    if kept_lines:
        file.write_text("".join(lines[:kept_lines]))
    cli("import", file, "-s", "default")
    assert (len(cli("sessions", "--json").json), cli("log", "--json").json) == (1, before)
    assert figures(cli, name) == {"cost": cost}

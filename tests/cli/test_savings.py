"""`memcli savings` gives advice that is true for the client, and counts each request once."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.programs import jsonl

START = datetime(2026, 3, 2, 9, tzinfo=UTC)


@pytest.fixture(autouse=True)
def settings_folder(tmp_path, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("COLUMNS", "300")


def claude(
    cli,
    name,
    sizes,
    minutes=1,
    hour=False,
    start=START,
    ids=None,
    model="claude-opus-4-5",
    attachment=None,
):
    """Import a session of Claude Code whose requests come at a steady pace."""
    lines, before = [], 0
    if attachment:
        lines.append(
            {"type": "attachment", "uuid": "a", "sessionId": name, "attachment": attachment}
        )
    for at, size in enumerate(sizes):
        cached = before if minutes <= (60 if hour else 5) else 0
        usage = {"input_tokens": 0, "output_tokens": 50, "cache_read_input_tokens": cached}
        usage["cache_creation_input_tokens"] = written = size - cached
        usage["cache_creation"] = {"ephemeral_1h_input_tokens": written if hour else 0}
        reply = {"id": f"msg_{ids or name}_{at}", "model": model, "usage": usage}
        time, before = (start + timedelta(minutes=at * minutes)).isoformat(), size
        for role, message in ("user", {}), ("assistant", reply):
            content = [{"type": "text", "text": f"{role} {at}"}]
            line = {
                "type": role,
                "sessionId": name,
                "timestamp": time,
                "uuid": f"{name}{len(lines)}",
            }
            line["parentUuid"] = lines[-1]["uuid"] if lines else None
            lines.append(line | {"message": {"role": role, "content": content, **message}})
    assert cli("import", "-", "-s", name, stdin=jsonl(lines)).status == 0
    cli("use", name)


def codex(cli, sizes, minutes=1):
    lines, total = [("session_meta", {"id": "rollout"}), ("turn_context", {"model": "gpt-5"})], 0
    times = [START] * 2
    for at, (before, size) in enumerate(zip([0, *sizes], sizes, strict=False)):
        total += size
        last = {"input_tokens": size, "cached_input_tokens": before if minutes < 10 else 0}
        info = {"last_token_usage": last, "total_token_usage": {"input_tokens": total}}
        content = [{"type": "output_text", "text": f"Reply {at}"}]
        lines.append(
            ("response_item", {"type": "message", "role": "assistant", "content": content})
        )
        lines.append(("event_msg", {"type": "token_count", "info": info}))
        times += [START + timedelta(minutes=at * minutes)] * 2
    records = [
        {"timestamp": time.isoformat(), "type": kind, "payload": payload}
        for time, (kind, payload) in zip(times, lines, strict=True)
    ]
    assert cli("import", "-", "-s", "rollout", stdin=jsonl(records)).status == 0


def advice(cli, *options):
    return cli("savings", "--all", *options).out.split("Where it went")[0]


def causes(found):
    return {each["cause"]: each["count"] for each in found["causes"] if each["count"]}


def test_the_json_has_every_cause_and_setting_and_the_cost_of_usage(cli):
    cli("replay", "sample:refunds")
    found = cli("savings", "--json").json
    assert found["cost"] == pytest.approx(sum(row["cost"] for row in cli("usage", "--json").json))
    assert found["replayed_cost"] == pytest.approx(found["cost"], rel=0.01)
    assert causes(found) == {
        "cache_miss_pause": 3,
        "cache_miss_model": 1,
        "fixed_prompt": 25,
        "large_results": 4,
    }
    assert [(each["setting"], each["value"]) for each in found["settings"]] == [
        *(("compact_at", k * 1000) for k in (120, 150, 200, 300, 400)),
        *(("cache_lifetime", seconds) for seconds in (300, 3600)),
    ]
    assert cli("savings", "--json").json == found  # From the cache.


def test_sub_agents_and_repeats_are_counted(cli):
    cli("replay", "sample:checkout")
    found = cli("savings", "--json").json
    assert found["cost"] == pytest.approx(sum(row["cost"] for row in cli("usage", "--json").json))
    assert causes(found)["repeats"] == 1
    assert cli("savings").out.startswith("checkout and 1 sub-agent: 15 requests")


def test_the_mildest_threshold_that_gets_most_of_the_saving_is_advised(cli):
    claude(cli, "long", range(20_000, 900_000, 4_000))
    costs = {each["value"]: each["cost"] for each in cli("savings", "--json").json["settings"]}
    assert costs[120_000] < costs[400_000]
    shown = advice(cli)
    assert "1. Compact at 400k tokens" in shown
    assert '"autoCompactWindow": 433000' in shown
    assert "simulated" in shown
    assert "2 more compactions" in shown


def test_nothing_is_advised_if_the_saving_is_small(cli):
    claude(cli, "short", range(20_000, 126_000, 2_000))
    assert "No setting or habit" in advice(cli)


@pytest.mark.parametrize(
    "settings",
    [{"autoCompactWindow": 153_000}, {"env": {"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "153000"}}],
)
def test_a_threshold_that_the_user_has_set_is_not_advised(cli, tmp_path, settings):
    claude(cli, "long", range(20_000, 900_000, 4_000))
    (tmp_path / "settings.json").write_text(json.dumps(settings))
    assert "Compact at" not in advice(cli)


@pytest.mark.parametrize("text", ["{", "[]", '{"autoCompactWindow": "big", "promptCacheTtl": []}'])
def test_broken_settings_set_nothing(cli, tmp_path, text):
    claude(cli, "long", range(20_000, 900_000, 4_000))
    (tmp_path / "settings.json").write_text(text)
    (tmp_path / "config.toml").write_text(text)
    assert "Compact at 400k" in advice(cli)


def test_an_hours_cache_is_advised_until_the_user_has_it(cli):
    sizes = range(50_000, 70_000, 1_000)
    claude(cli, "old", sizes, minutes=20)
    assert '"promptCacheTtl": "1h"' in advice(cli)
    claude(cli, "new", sizes, minutes=20, hour=True, start=START + timedelta(days=1))
    assert "promptCacheTtl" not in advice(cli)


def test_a_short_cache_is_advised_to_one_who_never_pauses(cli):
    for name in "abc":
        assert "promptCacheTtl" not in advice(cli)
        claude(cli, name, range(50_000, 70_000, 1_000), hour=True)
    assert '"promptCacheTtl": "5m"' in advice(cli)


def test_a_setting_that_rests_on_some_sessions_says_to_check_it_on_all(cli):
    claude(cli, "slow", range(50_000, 70_000, 1_000), minutes=20)
    assert "check it with --all" in cli("savings").out
    assert "check it with --all" not in advice(cli)


def test_codex_gets_its_own_setting_and_no_cache_lifetime(cli, tmp_path):
    codex(cli, range(20_000, 250_000, 2_000), minutes=20)
    shown = advice(cli)
    assert "model_auto_compact_token_limit = 150000" in shown
    assert "cache" not in shown
    (tmp_path / "config.toml").write_text("model_auto_compact_token_limit = 120000")
    assert "Compact at" not in advice(cli)


def test_requests_that_were_copied_count_once(cli):
    claude(cli, "first", range(50_000, 55_000, 1_000), minutes=20)
    claude(cli, "fork", range(50_000, 58_000, 1_000), minutes=20, ids="first")
    alone, together = cli("savings", "-s", "fork", "--json"), cli("savings", "--all", "--json")
    assert causes(together.json) == causes(alone.json) == {"cache_miss_pause": 7, "fixed_prompt": 8}
    assert together.json["replayed_cost"] == pytest.approx(alone.json["replayed_cost"])


def test_since_counts_only_later_requests_whatever_was_cached(cli):
    claude(cli, "slow", range(50_000, 58_000, 1_000), minutes=20)
    whole = cli("savings", "--json").json
    late = cli("savings", "--json", "--since", "2026-03-02T10:30:00Z").json
    assert causes(late) == {"cache_miss_pause": 3, "fixed_prompt": 3}
    assert late["replayed_cost"] == pytest.approx(late["cost"])
    assert cli("savings", "--json").json == whole
    assert "no requests since then" in cli("savings", "--since", "2026-04-01").out


def test_an_unknown_price_stays_unknown(cli):
    claude(cli, "local", range(50_000, 58_000, 1_000), minutes=20, model="my-own")
    found = cli("savings", "--json").json
    assert (found["cost"], found["replayed_cost"], found["causes"][0]["cost"]) == (None,) * 3
    shown = cli("savings").out
    assert "Cache misses after a pause" in shown
    assert "$" not in shown


def test_a_session_without_token_counts_says_so(cli):
    cli("replay", "sample:devops")
    outcome = cli("savings")
    assert (outcome.status, outcome.out) == (0, "There are no requests to count.\n")
    assert "without token counts" in outcome.err


def test_a_server_that_is_never_called_is_named_while_it_is_still_on(cli):
    names = [f"mcp__tracker__find_issue_{n}" for n in range(900)]
    servers = {"type": "deferred_tools_delta", "addedLines": names}
    claude(cli, "old", range(50_000, 70_000, 1_000), attachment=servers)
    assert "Turn off tracker, in /mcp." in advice(cli)
    claude(cli, "new", range(50_000, 52_000, 1_000), start=START + timedelta(days=1))
    assert "tracker" not in advice(cli)
    assert "MCP server tracker, never called" in cli("savings", "--all").out


def test_the_sample_gets_three_things_to_change(cli):
    cli("replay", "sample:refunds")
    shown = cli("savings").out.splitlines()
    assert [line.split(":")[0] for line in shown if line[1:2] == "."] == [
        "1. Change model only while the context is small",
        "2. Keep the cache for an hour",
        "3. Get less output from pytest",
    ]

import json
import os
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from memcli.analysis.prices import cost_of
from memcli.analysis.status import CLAUDE_CODE_RESERVE, Cache, Failing, Status
from memcli.integrations.hooks.status import status_of
from memcli.log.events import Request
from tests.cli.browser.driving import browsing, piloted
from tests.invented import ClaudeLines, codex_transcript, result, use
from tests.programs import MEMCLI, jsonl, memcli_process, write_trace

NOW = datetime(2026, 3, 1, 12, tzinfo=UTC)
MODEL = "claude-haiku-4-5"
USAGE = {
    "input_tokens": 1000,
    "cache_creation_input_tokens": 5000,
    "cache_read_input_tokens": 150_000,
    "cache_creation": {"ephemeral_1h_input_tokens": 5000},
}
REFUSED = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def given(size=200_000, share=78, expires=NOW, **fields):
    """What Claude Code 2.1.358 sends, without the fields that memcli does not read."""
    context = {"context_window_size": size, "current_usage": USAGE, "used_percentage": share}
    cache = {"warm": True, "caching_observed": True, "ttl": "1h", "recache_tokens_if_cold": 156_000}
    return {
        "model": {"id": MODEL},
        "cost": {"total_cost_usd": 0.2232},
        "context_window": context,
        "prompt_cache": cache | {"expires_at": expires.timestamp()},
    } | fields


def printed(status):
    text = status if isinstance(status, bytes) else json.dumps(status).encode()
    done = memcli_process("statusline", input=text, env={"TZ": "UTC", "NO_COLOR": "1"})
    assert (done.returncode, done.stderr) == (0, b"")
    return done.stdout.decode()


def transcript(folder, *calls, time=NOW):
    """Each call is a command, and its error or None."""
    lines = ClaudeLines("shop", timestamp=time.isoformat())
    written = [lines.user("Build it")]
    for n, (command, error) in enumerate(calls):
        message = {"id": f"m{n}", "model": MODEL, "usage": USAGE}
        written.append(lines.assistant(use(f"t{n}", command=command, description=f"{n}"), message))
        written.append(lines.user([result(f"t{n}", error or "ok")[0] | {"is_error": bool(error)}]))
    return str(write_trace(folder / "shop.jsonl", written))


def test_it_says_until_when_the_cache_is_warm_and_what_comes_after():
    start = "compacts in 11k · context 78% of 200k · $0.22 so far · cache"
    warm = given(expires=datetime(2200, 1, 1, 14, 5, tzinfo=UTC))
    assert printed(warm) == f"{start} warm until 14:05, then next message $0.31\n"
    assert printed(given()) == f"{start} cold, next message $0.31\n"


@pytest.mark.parametrize(
    "bad",
    [b"", b"{", b"[]", b"null", b"{}", b"\xff\xfe\0", b"[" * 99_999, b'{"cost": "a lot"}'],
    ids=range(8),
)
def test_bad_input_gives_an_empty_line(bad):
    assert printed(bad) == "\n"


def test_it_waits_neither_for_its_input_nor_for_a_pipe_as_transcript(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*MEMCLI, "statusline"], **pipes) as running:
        assert (running.wait(60), running.stdout.read()) == (0, b"\n")
    os.mkfifo(tmp_path / "pipe")
    assert "78%" in printed(given(transcript_path=str(tmp_path / "pipe")))


@pytest.mark.parametrize("odd", [None, "x", -1, True, [], {}, float("nan"), 1e300])
def test_an_odd_field_costs_only_its_own_part_of_the_line(odd):
    whole = given(transcript_path="gone", cwd="gone")
    for name, value in whole.items():
        inner = [value | {key: odd} for key in value] if isinstance(value, dict) else []
        for changed in (odd, *inner):
            assert status_of(whole | {name: changed}, NOW).figures(NOW)


def test_the_window_is_the_users_own_wherever_it_was_set(tmp_path, monkeypatch):
    def limits(share):
        return status_of(given(1_000_000, share, cwd=str(tmp_path)), NOW)[1:3]

    assert limits(16) == (1_000_000, 1_000_000 - CLAUDE_CODE_RESERVE)
    assert limits(52) == (300_000, 267_000)  # Only the client's own share tells.
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text('{"autoCompactWindow": 183000}')
    assert limits(85) == (183_000, 150_000)
    monkeypatch.setenv("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "400000")
    assert limits(39) == (400_000, 367_000)
    (tmp_path / ".claude/settings.local.json").write_text('{"autoCompactEnabled": false}')
    assert limits(39) == (400_000, None)


def test_after_a_compaction_only_the_cost_is_known():
    context = {"context_window_size": 200_000, "current_usage": dict.fromkeys(USAGE, 0)}
    assert status_of(given(context_window=context), NOW).figures(NOW) == ["$0.22 so far"]


@pytest.mark.parametrize("model", ["claude-sonnet-4-5", "claude-opus-4-6"])
@pytest.mark.parametrize("tokens", [200_000, 200_001])
@pytest.mark.parametrize(("ttl", "tier"), [("5m", None), ("1h", None), ("1h", "fast")])
def test_the_remembered_price_is_that_of_usage(model, tokens, ttl, tier):
    cache = {"expires_at": 1, "ttl": ttl, "recache_tokens_if_cold": tokens}
    status = given(model={"id": f"{model}[1m]"}, prompt_cache=cache, fast_mode=bool(tier))
    request = Request(model, tokens, 0, tokens, tokens if ttl == "1h" else 0, tier=tier)
    for _ in range(2):
        assert status_of(status, NOW).cache.cold_cost == pytest.approx(cost_of(request, NOW))


def test_an_unknown_price_is_left_out():
    status = status_of(given(model={"id": "my-own-model"}), NOW)
    assert status.figures(NOW) == ["context 78% of 200k", "cache cold"]


def test_without_the_clients_word_on_the_cache_the_transcript_tells(tmp_path):
    status = given(prompt_cache=None, transcript_path=transcript(tmp_path, ("ls", None)))
    assert status_of(status, NOW).cache == Cache(NOW + timedelta(hours=1), pytest.approx(0.312))


FAILS = "make", "Exit code 2"


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([FAILS] * 2, None),
        ([FAILS, ("ls", None), FAILS, FAILS, ("pwd", None)], Failing("Bash make", 3)),
        ([*[FAILS] * 3, ("make", None), FAILS], None),
        ([*[FAILS] * 3, *[("ls", None)] * 10], None),
        ([(f"make {n}", "Exit code 2") for n in range(3)], None),
        ([("make", REFUSED)] * 3, None),
        ([("a\x1b]0;b\x07\n\u202ec \x1b[2J", "No")] * 3, Failing("Bash a ]0;b c", 3)),
        ([(f"gh -t ghp_{'a1B2' * 9}", "No")] * 4, Failing("Bash gh -t [REDACTED]", 4)),
    ],
)
@piloted
async def test_it_warns_of_a_failing_call_and_the_browser_agrees(cli, tmp_path, calls, expected):
    path = transcript(tmp_path, *calls)
    assert status_of({"transcript_path": path}, NOW) == Status(failing=expected)
    cli("import", path)
    name = cli("sessions", "--json").json[0]["name"]
    cost = {"total_cost_usd": cli("usage", "-s", name, "--json").json[0]["cost"]}
    line = printed(given(transcript_path=path, cost=cost)).strip()
    async with browsing(name) as user:
        assert "so far" not in user.sees()
        await user.press("f")
        await user.until(lambda: user.sees("#status") == line)


@piloted
async def test_the_browser_takes_the_window_that_codex_states(cli, tmp_path):
    path = codex_transcript(tmp_path, "thread", "Build it")
    used = {"input_tokens": 129_200, "cached_input_tokens": 100_000, "output_tokens": 5}
    info = {"last_token_usage": used, "total_token_usage": used, "model_context_window": 258_400}
    count = {"type": "event_msg", "payload": {"type": "token_count", "info": info}}
    path.write_text(path.read_text() + jsonl([count | {"timestamp": NOW.isoformat()}]))
    cli("import", path)
    async with browsing(cli("sessions", "--json").json[0]["name"], follow=True) as user:
        await user.until(lambda: "context 50% of 258k · cache likely cold" in user.sees())

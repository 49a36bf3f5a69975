"""A session's status, from what Claude Code gives its status line and from the transcript's end.

It runs after every message. So it opens no database, and goes round the readers of traces and the
table of prices, which are slow to load. Tests hold its answers equal to theirs.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from memcli import __version__
from memcli.analysis.status import Cache, CallOutcome, Status, failing_call
from memcli.integrations.hooks.client_settings import (
    claude_settings,
    compaction_point,
    compaction_window,
)
from memcli.integrations.hooks.loose_json import (
    Json,
    number_at,
    object_at,
    parse_object,
    read_object,
)
from memcli.system.locations import atomic_write, cache_folder, expanded

_END_BYTES = 1_000_000
_REFUSALS = (
    "The user doesn't want to",
    "Permission for this tool use was denied. The tool use was rejected",
)
"""How the result of a call begins that the user refused, which is no failure."""
_TIER_STARTS = range(0, 1_000_000, 1000)
"""The sizes of prompt past which a price may rise."""


def status_of(given: Json, now: datetime) -> Status:
    """Read the JSON that Claude Code gives its status line. Any field may be missing."""
    context, model = (
        object_at(given, "context_window"),
        str(object_at(given, "model").get("id") or ""),
    )
    tokens = _prompt_size(context)
    settings = claude_settings(object_at(given, "workspace").get("project_dir") or given.get("cwd"))
    window = _window(context, tokens, settings)
    lines = last_lines(given.get("transcript_path"))

    cache, reported = None, object_at(given, "prompt_cache") or _cache_in(lines)
    expires, size = number_at(reported, "expires_at"), number_at(reported, "recache_tokens_if_cold")
    is_for_an_hour, tier = reported.get("ttl") == "1h", "fast" if given.get("fast_mode") else None
    rate = _write_rate(model, tier, is_for_an_hour, size or tokens, now) if model else None
    if tokens and expires and reported.get("caching_observed") is not False:
        end = datetime.fromtimestamp(expires, UTC)
        end = min(end, now) if reported.get("warm") is False else end
        cache = Cache(end, rate and rate * (size or tokens))
    # The client charges a model that it does not know, such as a local one, as one of Claude's.
    is_priced = not model or "claude" in model or rate is not None
    cost = number_at(object_at(given, "cost"), "total_cost_usd") if is_priced else None
    failing = failing_call(_calls_in(lines))
    return Status(tokens or None, window, compaction_point(window, settings), cost, cache, failing)


def _prompt_size(context: Json) -> int:
    if usage := object_at(context, "current_usage"):
        kinds = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
        return int(sum(number_at(usage, kind) or 0 for kind in kinds))
    share, size = (
        number_at(context, key) or 0 for key in ("used_percentage", "context_window_size")
    )
    return int(share * size / 100)


def _window(context: Json, tokens: int, settings: Json) -> int | None:
    if not (size := int(number_at(context, "context_window_size") or 0)):
        return None
    window, share = compaction_window(size, settings), number_at(context, "used_percentage")
    # The client's own share is of the window in force, which a flag or a company may have set.
    if share and share < 100 and all(abs(100 * tokens / w - share) > 1 for w in (size, window)):
        return min(size, int(round(100 * tokens / share, -4))) or window
    return window


def last_lines(path: object) -> list[bytes]:
    """Return the lines in the last megabyte of a file, newest first. The oldest may be cut."""
    with suppress(OSError, ValueError):
        if isinstance(path, str) and (file := expanded(path)).is_file():
            with file.open("rb") as opened:
                opened.seek(max(file.stat().st_size - _END_BYTES, 0))
                return opened.read(_END_BYTES).split(b"\n")[::-1]
    return []


def _own_lines(lines: list[bytes], sign: bytes) -> Iterator[Json]:
    """Parse the lines that hold `sign`, leaving out those of sub-agents."""
    parsed = (parse_object(line) for line in lines if sign in line)
    return (line for line in parsed if not line.get("isSidechain"))


def _calls_in(lines: list[bytes]) -> Iterator[CallOutcome]:
    failed: dict[str, bool] = {}
    for line in _own_lines(lines, b'"tool_use'):
        content = object_at(line, "message").get("content")
        for block in reversed(content) if isinstance(content, list) else ():
            kind = block.get("type") if isinstance(block, dict) else None
            if kind == "tool_result":
                is_refused = str(block.get("content")).startswith(_REFUSALS)
                is_error = block.get("is_error") is True
                failed[str(block.get("tool_use_id"))] = is_error and not is_refused
            elif kind == "tool_use" and (id := str(block.get("id"))) in failed:
                yield CallOutcome(str(block.get("name")), object_at(block, "input"), failed.pop(id))


def _cache_in(lines: list[bytes]) -> Json:
    """Work out `prompt_cache`, which the client leaves out for a session just resumed."""
    latest = None
    for line in _own_lines(lines, b'"usage"'):
        usage = object_at(object_at(line, "message"), "usage")
        written = number_at(usage, "cache_creation_input_tokens")
        if written or number_at(usage, "cache_read_input_tokens"):
            latest = latest or line.get("timestamp")
        if written:
            is_long = number_at(object_at(usage, "cache_creation"), "ephemeral_1h_input_tokens")
            with suppress(ValueError):
                end = datetime.fromisoformat(str(latest)) + timedelta(minutes=60 if is_long else 5)
                return {"expires_at": end.timestamp(), "ttl": "1h" if is_long else "5m"}
    return {}


def _write_rate(
    model: str, tier: str | None, is_for_an_hour: bool, tokens: float, now: datetime
) -> float | None:
    """Return what a token costs to write to the cache. Prices are looked up once an hour."""
    file, stamp = cache_folder() / "status-prices.json", f"{__version__} {now:%F %H}"
    known, key = object_at(read_object(file), stamp), f"{model} {tier} {is_for_an_hour}"
    if key not in known:
        known[key] = _rates_by_size(model.removesuffix("[1m]"), tier, is_for_an_hour, now)
        with suppress(OSError):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with atomic_write(file) as draft:
                draft.write_text(json.dumps({stamp: known}), encoding="utf-8")
    return next((rate for start, rate in reversed(known[key]) if max(tokens, 1) > start), None)


def _rates_by_size(
    model: str, tier: str | None, is_for_an_hour: bool, now: datetime
) -> list[tuple[int, float | None]]:
    """Return each rate, with the size of prompt past which it applies."""
    from memcli.analysis.prices import rates_of
    from memcli.log.events import Request

    found: list[tuple[int, float | None]] = []
    request = Request(model, tier=tier)
    for start in _TIER_STARTS:
        rates = rates_of(request, now, start + 1)
        rate = rates and (rates.cache_write_1h if is_for_an_hour else rates.cache_write)
        if not found or rate != found[-1][1]:
            found.append((start, rate))
    return found

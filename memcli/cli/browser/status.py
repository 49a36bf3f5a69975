"""The status line of a session that the browser follows, worked out from its log."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from rich.text import Text

from memcli.analysis import usage
from memcli.analysis.cache_misses import HOUR, cache_lifetime, main_thread, uses_cache
from memcli.analysis.prices import rates_of
from memcli.analysis.status import SEPARATOR, Cache, CallOutcome, Status, failing_call
from memcli.calls.scripts import inner_calls
from memcli.cli.browser.state import Findings
from memcli.integrations.hooks.client_settings import (
    claude_settings,
    compaction_point,
    compaction_window,
    configured_clients,
)
from memcli.integrations.hooks.clients import CLAUDE_CODE, CODEX
from memcli.integrations.hooks.status import last_lines
from memcli.log.events import Request
from memcli.session.catalog import Catalog, SessionInfo
from memcli.steps import ActionStep
from memcli.values import wall_clock

_CODEX_WINDOW = re.compile(rb'"model_context_window": ?(\d{1,9})')


def status_of(catalog: Catalog, found: Findings) -> Status:
    """Say how a session stands at the end of its log."""
    info, entries, steps, now = found.info, found.entries, found.steps, wall_clock()
    spent = usage.totals(usage.charges((each for each in entries if type(each) is Request), now))
    calls = (each for each in reversed(steps) if isinstance(each, ActionStep))
    status = Status(
        cost=None if spent.unpriced_requests else spent.cost,
        failing=failing_call(_outcome(each) for each in calls if each.state != "working"),
    )
    if not (thread := list(main_thread(entries))):
        return status
    last = thread[-1]
    if any(each.kind == "compaction" and each.step_number > last.step for each in steps):
        return status  # The new prompt has not been counted yet.
    window, compacts_at = _limits(info, last.request, catalog.files().get(info.source))
    cache = _cache([each.request for each in thread], last.tokens, now)
    return status._replace(tokens=last.tokens, window=window, compacts_at=compacts_at, cache=cache)


def status_line(status: Status, now: datetime) -> Text:
    warnings = (Text(each, "yellow") for each in status.warnings())
    return Text(" ") + Text(SEPARATOR).join([*warnings, *map(Text, status.figures(now))])


def _outcome(call: ActionStep) -> CallOutcome:
    """A script that makes one call, as Codex writes them, stands for that call."""
    inner = inner_calls(call).calls
    tool, arguments = inner[0] if len(inner) == 1 else (call.tool_name, call.tool_args)
    return CallOutcome(tool, arguments, call.state == "failed")


def _cache(requests: list[Request], tokens: int, now: datetime) -> Cache | None:
    last, lifetime = requests[-1], cache_lifetime(requests)
    if not last.timestamp or not uses_cache(requests):
        return None
    is_written = any(each.cache_write_tokens for each in requests)
    rate = None
    if rates := rates_of(replace(last, timestamp=now), now):
        written = rates.cache_write_1h if lifetime == HOUR else rates.cache_write
        rate = written if is_written else rates.input
    expires = min(last.timestamp, now) + timedelta(seconds=lifetime)
    return Cache(expires, rate and rate * tokens, is_estimate=not is_written)


def _limits(
    info: SessionInfo, request: Request, transcript: str | None
) -> tuple[int | None, int | None]:
    """Return the window, and the size at which the client compacts, as far as they are known."""
    if info.format == CODEX.format:
        stated = filter(None, map(_CODEX_WINDOW.search, last_lines(transcript)))
        limit = configured_clients()[CODEX.format].settings.compact_at
        return next((int(each[1]) for each in stated), None), limit
    window = _listed_window(request.model or "") if info.format == CLAUDE_CODE.format else None
    if not window or window < (request.input_tokens or 0):
        return None, None
    settings = claude_settings(info.folder)
    own = compaction_window(window, settings)
    window = own if own >= (request.input_tokens or 0) else window  # Or it ran with other settings.
    return window, compaction_point(window, settings)


def _listed_window(model: str) -> int | None:
    from genai_prices.data_snapshot import get_snapshot

    with suppress(LookupError):
        return get_snapshot().find_provider_model(model, None, "anthropic", None)[1].context_window
    return None

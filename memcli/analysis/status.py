"""How a running session stands, in one line, for Claude Code's status line and the browser.

The status line runs after every message, so this imports nothing that is slow to load.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

from memcli.text.units import format_dollars, format_tokens
from memcli.values import local

SEPARATOR = " · "
CLAUDE_CODE_RESERVE = 33_000
"""Claude Code compacts this many tokens short of its `autoCompactWindow`."""
RECENT_CALLS = 12
"""A failure before this many calls is no longer news."""
_FAILURES = 3
_NEAR = 0.85
"""The share of the way to a compaction from which there is a warning."""
_MAIN_ARGUMENTS = ("command", "cmd", "file_path", "pattern", "query", "url")
_LONGEST_CALL = 40
_LONGEST_MASKED = 4000
"""How much of an argument is searched for secrets, of which only the start is shown."""


class CallOutcome(NamedTuple):
    """A tool call that has been answered, and whether it failed."""

    tool: str
    arguments: Mapping[str, Any]
    failed: bool


class Failing(NamedTuple):
    """A call whose latest runs all failed."""

    call: str
    """The call in a few words, masked and safe for a terminal."""
    times: int


class Cache(NamedTuple):
    """The provider's cache of a session's prompt."""

    expires: datetime
    cold_cost: float | None
    """What sending the prompt costs after that, in dollars. None if the price is not known."""
    is_estimate: bool = False
    """Whether the provider promises no lifetime."""


class Status(NamedTuple):
    """How a session stands. What is not known is None, and is left out of the line."""

    tokens: int | None = None
    """The size of the latest prompt."""
    window: int | None = None
    compacts_at: int | None = None
    cost: float | None = None
    cache: Cache | None = None
    failing: Failing | None = None

    def warnings(self) -> list[str]:
        found = []
        if self.tokens and self.compacts_at and self.tokens >= _NEAR * self.compacts_at:
            left = round(self.compacts_at - self.tokens, -3)
            found.append(f"compacts in {format_tokens(left)}" if left > 0 else "about to compact")
        if self.failing:
            found.append(f"failed {self.failing.times} times: {self.failing.call}")
        return found

    def figures(self, now: datetime) -> list[str]:
        found = []
        if self.tokens and self.window:
            found.append(f"context {self.tokens / self.window:.0%} of {format_tokens(self.window)}")
        elif self.tokens:
            found.append(f"context {format_tokens(self.tokens)}")
        if self.cost is not None:
            found.append(f"{format_dollars(self.cost)} so far")
        if self.cache:
            found.append(_about_cache(self.cache, now))
        return found


def _about_cache(cache: Cache, now: datetime) -> str:
    price = "" if cache.cold_cost is None else f"next message {format_dollars(cache.cold_cost)}"
    if now >= cache.expires:
        state = "cache likely cold" if cache.is_estimate else "cache cold"
        return f"{state}, {price}" if price else state
    # A time of day stays true until the line is drawn again, as a countdown would not.
    state = f"cache warm until {'about ' if cache.is_estimate else ''}{local(cache.expires):%H:%M}"
    return f"{state}, then {price}" if price else state


def failing_call(newest_first: Iterable[CallOutcome]) -> Failing | None:
    """Find a recent call that failed three times or more, and has not worked since."""
    runs: dict[tuple[str, str], list[CallOutcome]] = {}
    for call in islice(newest_first, RECENT_CALLS):
        # The model words a command's description afresh each time.
        asked = {name: value for name, value in call.arguments.items() if name != "description"}
        runs.setdefault((call.tool, json.dumps(asked, sort_keys=True)), []).append(call)
    for same in runs.values():
        times = next((n for n, call in enumerate(same) if not call.failed), len(same))
        if times >= _FAILURES:
            return Failing(_in_a_few_words(same[0]), times)
    return None


def _in_a_few_words(call: CallOutcome) -> str:
    from memcli.text.colours import uncoloured
    from memcli.text.masking import redact
    from memcli.text.shorten import shorten

    main = next(filter(None, map(call.arguments.get, _MAIN_ARGUMENTS)), "")
    text = redact(uncoloured(f"{call.tool} {main}"[:_LONGEST_MASKED]))
    printable = "".join(each if each.isprintable() else " " for each in text)
    return shorten(" ".join(printable.split()), _LONGEST_CALL)

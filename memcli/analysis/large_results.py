"""Large results that stayed in the context for long, grouped by the file or command behind them."""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from itertools import dropwhile
from typing import Literal, NamedTuple

from memcli.analysis.carrying import Carriers, known_sum
from memcli.analysis.context_size import ContextHistory, ContextSizes
from memcli.analysis.usage import tool_of
from memcli.calls import shell, tools
from memcli.calls.effects import ParsedCall
from memcli.steps import Outgoing

LARGE, LONG = 2_000, 5
"""A result counts from this many tokens, if at least this many requests carried it."""

Source = Literal["file", "command", "tool"]

_PREPARES = re.compile(r"cd|export|source|set|echo|printf|pwd|sleep|for|if|while|done|fi|[.#].?")
_WRAPS = re.compile(r"\w+=.*|sudo|time|timeout|env|do|then|\d+[sm]?")
_HAS_SUBCOMMANDS = re.compile(r"git|gh|go|cargo|docker|kubectl|make|npm|npx|pnpm|yarn|bun|uv|pip")
_SUBCOMMAND = re.compile(r"[a-z][a-z:-]*")


class LargeResults(NamedTuple):
    """The large results of one file, command or other tool."""

    kind: Source
    name: str
    results: int
    size: int
    """The tokens of the largest one."""
    tokens: int
    """Each one's size times the requests that carried it, added up."""
    cost: float | None
    """What those requests paid for them. None if no price is known."""
    call: str
    """The id of the largest one's call, in its own session."""


def find_large_results(
    history: ContextHistory, sizes: ContextSizes, places: Container[int] | None = None
) -> list[LargeResults]:
    """A session's large results, the dearest first. `places` counts only some of its requests."""
    carriers, found = Carriers(history.entries, places), []
    for call, size, requests in sizes.carried():
        if size < LARGE or requests < LONG:
            continue
        if costs := carriers.costs(history.stays(call.step_number), size):
            (kind, name), tokens = _source(call), size * len(costs)
            found.append(LargeResults(kind, name, 1, size, tokens, known_sum(costs), call.handle))
    return combined_results(found)


def combined_results(rows: Iterable[LargeResults]) -> list[LargeResults]:
    """Add up the rows of each file or command, as of several sessions. The dearest come first."""
    groups = defaultdict[tuple[str, str], list[LargeResults]](list)
    for row in rows:
        groups[row.kind, row.name].append(row)
    sums = (
        max(group, key=lambda row: row.size)._replace(
            results=sum(row.results for row in group),
            tokens=sum(row.tokens for row in group),
            cost=known_sum(row.cost for row in group),
        )
        for group in groups.values()
    )
    return sorted(sums, key=lambda row: (-(row.cost or 0), -row.tokens))


def _source(call: Outgoing) -> tuple[Source, str]:
    parsed = ParsedCall(call)
    commands = [tools.text(args, tools.COMMAND) for _, args in parsed.calls]
    if view := parsed.certain.view:
        return "file", view.path
    if not any(commands) and len(parsed.likely.read) == 1:
        return "file", parsed.likely.read[0]
    if program := next(filter(None, map(_program, commands)), None):
        return "command", program
    return "tool", tool_of(call)


def _program(command: str) -> str | None:
    """The first program that a command line runs for its output, such as `git diff`."""
    for stage in shell.parse(command).likely_stages:
        words = list(dropwhile(_WRAPS.fullmatch, stage.words))
        if words and not _PREPARES.fullmatch(words[0]):
            program = posixpath.basename(words[0])
            if words[1:2] == ["-m"] and program.startswith("python"):
                return " ".join([program, *words[1:3]])
            named = filter(_SUBCOMMAND.fullmatch, words[1:])
            more = next(named, "") if _HAS_SUBCOMMANDS.fullmatch(program) else ""
            return f"{program} {more}".strip()
    return None

"""What to change so that sessions cost less: a setting or a habit, each with its worth."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import Literal, NamedTuple

from memcli.analysis.cache_misses import FIVE_MINUTES, HOUR
from memcli.analysis.cost_replay import LARGE_CONTEXT, Settings
from memcli.analysis.large_results import LargeResults
from memcli.analysis.savings import THRESHOLDS, Savings
from memcli.analysis.spending import Spending
from memcli.analysis.status import CLAUDE_CODE_RESERVE
from memcli.text.units import format_tokens, plural

_SMALL_SHARE, _SMALL_COST = 0.02, 0.05
"""A saving below this share of the cost, or this many dollars, is not worth a change."""
_WORTH_COMPACTING = 0.05
"""The share of an agent's cost that earlier compactions must save, since each one loses detail."""
_MOST = 0.6
"""The share of the largest saving that a milder threshold must get."""
_PATTERN = 3
"""How many sessions or results it takes to show a pattern."""
_MOST_NAMES = 5
_LARGE_FILE = 8_000
"""A read of fewer tokens may well have been of a part already."""
CACHE_TTL = {FIVE_MINUTES: "5m", HOUR: "1h"}
"""The values of Claude Code's `promptCacheTtl`."""

_CLAUDE_CODE, _CODEX = "claude_code", "codex"
_INSTRUCTIONS = {_CLAUDE_CODE: "CLAUDE.md", _CODEX: "AGENTS.md"}


class Configured(NamedTuple):
    """A client, with what its user has set already."""

    title: str
    file: str
    """Where its settings are, as it is to be shown."""
    settings: Settings


class Advice(NamedTuple):
    """One thing to change."""

    agent: str
    change: str
    saving: float
    basis: Literal["simulated", "measured", "if halved", "at most"]
    """How the saving is known."""
    how: str
    """The exact setting or habit."""
    why: str


def advise(savings: Savings, clients: Mapping[str, Configured]) -> list[Advice]:
    """What is worth changing, the largest saving first, but those that are a guess last."""
    found: list[Advice] = []
    for agent, own in savings.by_agent.items():
        found += _Adviser(agent, own, clients.get(agent)).advice()
    least = max(savings.cost * _SMALL_SHARE, _SMALL_COST)
    worthwhile = (each for each in found if each.saving >= least)
    return sorted(worthwhile, key=lambda each: (each.basis == "if halved", -each.saving))


class _Adviser:
    """Advises on one agent's sessions. It names settings and commands only for a known client."""

    def __init__(self, agent: str, savings: Savings, client: Configured | None) -> None:
        self._agent, self._savings, self._client = agent, savings, client
        self._now = client.settings if client else Settings()
        self._instructions = _INSTRUCTIONS.get(agent, "the agent's instructions")

    def advice(self) -> Iterator[Advice]:
        yield from self._threshold()
        yield from self._fixed_prompt()
        yield from self._large_results()
        if self._client:
            yield from self._lifetime(self._client)
            yield from self._breaks()
            yield from self._models()
            yield from self._repeats()

    def _saving(self, settings: Settings) -> float:
        return self._savings.replayed(self._now).cost - self._savings.replayed(settings).cost

    def _more_compactions(self, settings: Settings) -> str:
        savings = self._savings
        more = savings.replayed(settings).compactions - savings.replayed(self._now).compactions
        brings = f"brings {plural(more, 'more compaction') if more > 0 else 'no more compactions'}"
        if sum(not each.is_sub_agent for each in savings.sessions) == 1:
            return f"It {brings}."
        changed = savings.changed_by(settings, self._now)
        return f"It changes {plural(changed, 'session')}, and {brings}."

    def _threshold(self) -> Iterator[Advice]:
        """The highest threshold that gets most of what any would save."""
        lower = (each for each in THRESHOLDS if each < (self._now.compact_at or float("inf")))
        saved = {each: self._saving(self._now._replace(compact_at=each)) for each in lower}
        least = max(_MOST * max(saved.values(), default=0), _WORTH_COMPACTING * self._savings.cost)
        if not (enough := [each for each in saved if saved[each] > least]):
            return
        limit = max(enough)
        how = "Lower the size at which the agent compacts."
        if self._client and self._agent == _CODEX:
            how = f"Put model_auto_compact_token_limit = {limit} at the top of {self._client.file}."
        elif self._client:
            how = f'Set "autoCompactWindow": {limit + CLAUDE_CODE_RESERVE} in {self._client.file}.'
            how += f" It compacts {format_tokens(CLAUDE_CODE_RESERVE)} short of that."
        why = self._more_compactions(self._now._replace(compact_at=limit))
        change = f"Compact at {format_tokens(limit)} tokens"
        yield Advice(self._agent, change, saved[limit], "simulated", how, why)

    def _lifetime(self, client: Configured) -> Iterator[Advice]:
        """The lifetime that the user does not have now, if it beats the one that they have."""
        threads = [each.spending.thread for each in self._savings.sessions if not each.is_sub_agent]
        used = [each.lifetime for each in threads if each.pays_to_write]
        if self._agent != _CLAUDE_CODE or not used:
            return
        current = self._now.cache_lifetime or used[-1]
        other = FIVE_MINUTES if current == HOUR else HOUR
        if other == FIVE_MINUTES and len(used) < _PATTERN:  # Anyone has a session without a pause.
            return
        saving = self._saving(self._now._replace(cache_lifetime=other))
        saving -= max(self._saving(self._now._replace(cache_lifetime=current)), 0)
        change, why = {
            HOUR: (
                "Keep the cache for an hour",
                "It costs more to write, but outlasts short pauses.",
            ),
            FIVE_MINUTES: (
                "Keep the cache for 5 minutes",
                "An hour's cache costs more to write, and too few pauses made up for it.",
            ),
        }[other]
        how = f'Set "promptCacheTtl": "{CACHE_TTL[other]}" in {client.file}.'
        yield Advice(self._agent, change, saving, "simulated", how, why)

    def _breaks(self) -> Iterator[Advice]:
        habit = self._now._replace(compact_before_breaks=True)
        how = "Run /compact before you leave for over an hour, if the context is above"
        how += f" {format_tokens(LARGE_CONTEXT)} tokens."
        why = f"After that long, all of it is paid for again. {self._more_compactions(habit)}"
        why += " If the cache is cold already, go on in a new, small session:"
        why += f" memcli handoff --to {self._agent.replace('_', '-')}"
        yield Advice(
            self._agent, "Compact before a break", self._saving(habit), "simulated", how, why
        )

    def _models(self) -> Iterator[Advice]:
        costs = [
            cost for each in self._savings.sessions for cost in _avoidable_changes(each.spending)
        ]
        change = "Change model only while the context is small"
        how = "Use /model when a session starts, or just after /compact."
        why = f"Each model has its own cache, so {plural(len(costs), 'change')} paid to fill one."
        yield Advice(self._agent, change, sum(costs), "at most", how, why)

    def _fixed_prompt(self) -> Iterator[Advice]:
        parts = self._savings.fixed_prompt
        latest = {each.project: each for each in self._savings.sessions if not each.is_sub_agent}
        still_on = {part.name for each in latest.values() for part in each.spending.fixed_prompt}
        if unused := [each for each in parts if each.called is False and each.name in still_on]:
            cost = sum(each.cost or 0 for each in unused)
            how = f"Turn off {', '.join(each.name for each in unused[:_MOST_NAMES])}"
            how += f" and {len(unused) - _MOST_NAMES} more" if unused[_MOST_NAMES:] else ""
            if self._client and self._agent == _CODEX:
                how += f", with enabled = false under [mcp_servers.NAME] in {self._client.file}"
            elif self._client:
                how += ", in /mcp"
            why = f"That is {format_tokens(sum(p.size for p in unused))} tokens in each request."
            change = "Drop the MCP servers that were never called"
            yield Advice(self._agent, change, cost, "measured", f"{how}.", why)
        for part in parts:
            why = f"It is up to {format_tokens(part.size)} tokens in each request."
            half = (part.cost or 0) / 2
            if part.kind == "instructions":
                how = "Move what is seldom needed to other files, and say there when to read them."
                change = f"Shorten {part.name or self._instructions}"
                yield Advice(self._agent, change, half, "if halved", how, why)
            elif part.kind == "skills":
                how = "Remove the skills and plugins that you do not use."
                yield Advice(self._agent, "Shorten the list of skills", half, "if halved", how, why)

    def _large_results(self) -> Iterator[Advice]:
        results = self._savings.large_results
        if files := [each for each in results if each.kind == "file" and each.size >= _LARGE_FILE]:
            rule = "Search a large file first, and read only the lines that you need."
            dearest = f" The dearest file was {PureWindowsPath(files[0].name).name}."
            yield from self._rule("Read large files in parts", rule, files, dearest)
        for each in results:
            if each.kind == "command":
                rule = f"Keep the output of {each.name} short: narrow or filter it."
                yield from self._rule(f"Get less output from {each.name}", rule, [each])

    def _rule(
        self, change: str, rule: str, results: Sequence[LargeResults], more: str = ""
    ) -> Iterator[Advice]:
        """A line for the agent's instructions, against some large results."""
        if (count := sum(each.results for each in results)) >= _PATTERN:
            largest = format_tokens(max(each.size for each in results))
            why = f"{count:,} results of up to {largest} tokens stayed in the context.{more}"
            half = sum(each.cost or 0 for each in results) / 2
            how = f'Add to {self._instructions}: "{rule}"'
            yield Advice(self._agent, change, half, "if halved", how, why)

    def _repeats(self) -> Iterator[Advice]:
        costs = [each.cost or 0 for each in self._savings.repeats if not each.forgotten]
        how = f'Add to {self._instructions}: "Do not fetch again what has not changed."'
        why = f"{plural(len(costs), 'call')} fetched what was in the context already."
        yield Advice(self._agent, "Stop repeated calls", sum(costs), "at most", how, why)


def _avoidable_changes(spending: Spending) -> Iterator[float]:
    """What the changes of model cost, but for those that were as good as free.

    After a long pause the cache was cold anyway, and a cheaper model may make up for its miss.
    """
    thread = spending.thread
    costs = {each.place: each.cost for each in spending.misses if each.cause == "model"}
    for before, after in pairwise(thread.requests if costs else ()):
        is_cheaper = thread.rates[after.rates].input < thread.rates[before.rates].input
        if after.place in costs and after.pause <= (thread.lifetime or 0) and not is_cheaper:
            yield costs[after.place] or 0

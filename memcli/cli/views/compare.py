"""How a comparison of policies is shown."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.compare import (
    AS_IT_RAN,
    ENOUGH_JUDGED,
    Comparison,
    Prices,
    Score,
    best,
    recommended,
)
from memcli.analysis.forgetting import RETENTION_KINDS
from memcli.cli.charts import meter
from memcli.cli.output import one_line, safe, write
from memcli.cli.views.table import Cell, Column, fit_width, print_table
from memcli.text.units import format_tokens, plural

_BAR = 14
_LACKS_SHOWN = 3
_COLUMNS = (
    Column("Budget", right=True),
    Column("Policy", fills=True),
    Column("Forced repeats", right=True),
    Column(""),
    Column("Sent", right=True),
    Column("Cached", right=True),
    Column("Cost", right=True),
)
_KEPT = dict(
    zip(RETENTION_KINDS, ("User's messages", "Agents' answers", "Edited files"), strict=True)
)
_PROXY = (
    "This is a proxy: no model was run. A forced repeat is a call that used a name or line from an"
    " earlier result which its context lacked. Only calls made after the history outgrew the budget"
    " are judged. Cost is relative to the session as it ran, with cache reads at {:g} and writes at"
    " {:g} times the price."
)


def score_json(score: Score, prices: Prices, with_misses: bool) -> dict[str, Any]:
    """A score as JSON. A policy that did not fit has null figures, and an `error`."""
    kept, of = score.retention.kept, score.retention.of
    figures: dict[str, Any] = {
        "forced_repeats": len(score.misses),
        "cached_share": score.cached_share,
        "tokens_sent": score.tokens_sent,
        "cost": round(score.cost(prices)),
        "rereads": score.rereads,
        **{kind: {"kept": kept[kind], "of": of[kind]} for kind in RETENTION_KINDS},
    }
    if with_misses:
        figures["misses"] = [
            {"session": miss.session, "id": miss.call.id, "lacked": miss.lacked}
            for miss in score.misses
        ]
    return {
        "policy": score.policy,
        "budget": score.budget,
        "judged": score.judged,
        **(dict.fromkeys(figures) if score.error else figures),
        "error": str(score.error) if score.error else None,
    }


def print_comparison(
    out: Console, comparison: Comparison, scores: Sequence[Score], prices: Prices, misses: bool
) -> None:
    """Print the tables and verdicts. `scores` come by budget, from the smallest."""
    groups = [list(group) for _, group in groupby(scores, lambda score: score.budget)]
    calls = sum(len(model_call.calls) for model_call in comparison.model_calls)
    longest = comparison.longest_history
    sessions = plural(len(comparison.timelines), "session")
    out.print(f"{sessions}, {plural(calls, 'call')}, up to {plural(longest, 'token')} of history\n")
    if outgrown := [group for group in groups if longest > group[0].budget]:
        worst = max(score.forced_share for score in scores)
        print_table(out, _COLUMNS, (row for g in outgrown for row in _rows(g, worst, prices)))
        out.print()
        _print_retention(out, outgrown)
    for line in (*_verdicts(groups, longest, prices), *_remarks(comparison, scores, prices)):
        out.print(Text(safe(line)))
    out.print(Text(f"\n{_PROXY.format(*prices)}", "dim"))
    for score in scores if misses else ():
        _print_misses(out, score, named=len(comparison.timelines) > 1)


def print_next_step(
    out: Console, scores: Sequence[Score], prices: Prices, typed: Mapping[str, str]
) -> None:
    """What the winner saves and how to adopt it, at the largest budget that has one.

    `typed` has each policy as the user gave it, which for a function of theirs is not its name.
    """
    for budget in sorted({score.budget for score in scores}, reverse=True):
        group = [score for score in scores if score.budget == budget]
        if winner := recommended(group, prices):
            saving = describe_saving(winner, _as_it_ran(group), prices)
            out.print(Text(safe(f"\n{saving}; to adopt it, send your model"), "bold"))
            spec = json.dumps(typed.get(winner.policy, winner.policy))
            write(out, f"  memory.fit(messages, budget={budget:_}, policy={spec})")
            return


def describe_saving(winner: Score, ran: Score, prices: Prices) -> str:
    """A sentence that sets the winner's cost and repeats against the session as it ran."""
    change = round(100 * (winner.cost(prices) / max(ran.cost(prices), 1) - 1))
    more = len(winner.misses) - len(ran.misses)
    cost = f"{abs(change)}% {'more' if change > 0 else 'less'} than" if change else "the same as"
    repeats = f"{abs(more) or 'no'} {'fewer' if more < 0 else 'more'} forced repeat"
    return (
        f"At {_short(winner.budget)}, {winner.policy} costs {cost} the session as it ran,"
        f" with {repeats}{'' if abs(more) == 1 else 's'}"
    )


def _rows(group: Sequence[Score], worst: float, prices: Prices) -> Iterator[list[Cell]]:
    winner = recommended(group, prices)
    base = _as_it_ran(group).cost(prices)
    for score in group:
        style = "green" if score is winner else ""
        lead: list[Cell] = [
            _short(score.budget) if score is group[0] else "",
            (score.policy, style),
        ]
        if score.error:
            yield [*lead, ("does not fit", "red"), "", "", "", ""]
            continue
        filled = math.ceil(score.forced_share / worst * _BAR) if worst else 0
        yield [
            *lead,
            f"{len(score.misses)}/{score.judged} ({score.forced_share:.0%})",
            (meter(filled, _BAR), style),
            format_tokens(score.tokens_sent),
            f"{score.cached_share:.0%}",
            f"{score.cost(prices) / base:.2f}x" if base else "",
        ]


def _print_retention(out: Console, groups: Sequence[Sequence[Score]]) -> None:
    kinds = [kind for kind in RETENTION_KINDS if _as_it_ran(groups[0]).retention.of[kind]]
    rows: list[list[Cell]] = []
    for group in groups:
        for at, score in enumerate(score for score in group if not score.error):
            counts = (f"{score.retention.kept[kind]}/{score.retention.of[kind]}" for kind in kinds)
            rows.append(["" if at else _short(score.budget), score.policy, *counts])
    if kinds:
        out.print("Still in the context at the last call, whole or in part:")
        print_table(out, [*_COLUMNS[:2], *(Column(_KEPT[k], right=True) for k in kinds)], rows)
        out.print()


def _verdicts(groups: Sequence[Sequence[Score]], longest: int, prices: Prices) -> Iterator[str]:
    for group in groups:
        at, judged, winner = f"At {_short(group[0].budget)}", group[0].judged, best(group, prices)
        if longest <= group[0].budget:
            yield f"{at}: too short to tell. The whole history fits, so nothing is forgotten."
        elif judged < ENOUGH_JUDGED:
            yield f"{at}: too short to tell, with under {ENOUGH_JUDGED} judged calls ({judged})."
        elif winner:
            rivals = [score for score in group if score is not winner]
            yield f"{at}: use {winner.policy}. {_margin(winner, best(rivals, prices), prices)}"


def _margin(winner: Score, rival: Score | None, prices: Prices) -> str:
    repeats = plural(len(winner.misses), "forced repeat")
    if rival is None:
        return f"{repeats}, with no other policy to set against it."
    cost = winner.cost(prices) / max(rival.cost(prices), 1)
    return f"{repeats} to {rival.policy}'s {len(rival.misses)}, at {cost:.2f}x its cost."


def _remarks(comparison: Comparison, scores: Sequence[Score], prices: Prices) -> Iterator[str]:
    for score in scores:
        if score.error:
            needed = f"it needs at least {score.error.needed:,} tokens"
            yield f"At {_short(score.budget)}, {score.policy} does not fit: {needed}."
    for budget, group in groupby((s for s in scores if s.rereads), lambda score: score.budget):
        counts = ", ".join(f"{score.policy} {score.rereads}" for score in group)
        yield f"At {_short(budget)}, forgotten results that were fetched again: {counts}."
    within_budget = [score for score in scores if not score.error and score.policy != AS_IT_RAN]
    yield from _budget_without_repeats(comparison, within_budget, prices)
    if budgets := [score.budget for score in scores if score.policy == "recorded"]:
        peak = comparison.recorded_peak()
        cut = ", ".join(_short(budget) for budget in budgets if budget < peak)
        outcome = f"so here it was cut to the budget at {cut}" if cut else "and was not cut"
        yield f"recorded is the agent's own context. It reached {peak:,} tokens, {outcome}."


def _budget_without_repeats(
    comparison: Comparison, scores: Sequence[Score], prices: Prices
) -> Iterator[str]:
    clean = [score for score in scores if not (score.misses or score.rereads)]
    if len(clean) == len(scores):
        return
    if clean and comparison.longest_history > clean[0].budget:
        budget = clean[0].budget
        policy = (best([s for s in clean if s.budget == budget], prices) or clean[0]).policy
    else:
        below = (s.budget for s in scores if s.misses or s.rereads)
        policy, budget = "trim", comparison.ample_budget(max(below))
        budget = min([budget, *(score.budget for score in clean)])
    yield f"A budget of {_short(budget)} ends the repeats, under {policy}."


def _print_misses(out: Console, score: Score, *, named: bool) -> None:
    if score.misses:
        out.print(Text(safe(f"\n{score.policy} at {_short(score.budget)} lacked:"), "bold"))
    for miss in score.misses:
        lines = [one_line(f"{miss.session if named else ''} {miss.call.id} {miss.call.peer or ''}")]
        lines += [f"  {one_line(need)}" for need in miss.lacked[:_LACKS_SHOWN]]
        if len(miss.lacked) > _LACKS_SHOWN:
            lines.append(f"  and {len(miss.lacked) - _LACKS_SHOWN} more")
        out.print(Text("\n".join(fit_width(f"  {line}", out.width) for line in lines)))


def _as_it_ran(group: Sequence[Score]) -> Score:
    return next(score for score in group if score.policy == AS_IT_RAN)


def _short(budget: int) -> str:
    return f"{budget:,}" if budget % 1000 else f"{budget // 1000}k"

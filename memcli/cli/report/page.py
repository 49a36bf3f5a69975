"""From a session's figures to the page."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from itertools import groupby
from typing import Any, NamedTuple, get_args

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from memcli import __version__
from memcli.analysis.compare import ENOUGH_JUDGED, Prices, best
from memcli.analysis.context_size import Occupancy, Sizes, total
from memcli.analysis.debate import by_round, dry_since
from memcli.analysis.repeats import WASTEFUL, Cause, Loop, gathered, waste
from memcli.analysis.usage import Totals, combined
from memcli.cli.report import charts
from memcli.cli.report.data import KINDS, REPORTED_KINDS, Embedder, Figures
from memcli.cli.report.rows import filters, step_rows
from memcli.cli.report.text import Wording, who
from memcli.cli.views.compare import describe_saving
from memcli.cli.views.occupancy import band_name
from memcli.cli.views.usage import about_cost, format_cost
from memcli.context.builder import CountsTokens
from memcli.log.events import Entry
from memcli.steps import Outgoing
from memcli.text.masking import masked_title
from memcli.text.shorten import clip
from memcli.text.units import format_age, format_tokens, plural
from memcli.values import FINAL_STATES

_LANES = 10
_TOP = 6
_BANDS = 7
_HEADING = 100


class Bar(NamedTuple):
    name: str
    calls: int
    tokens: int


def render(
    name: str,
    entries: Sequence[Entry],
    counter: CountsTokens,
    budget: int,
    shares: Sequence[tuple[str, Totals]] = (),
    *,
    masked: bool = True,
    title: str | None = None,
    is_partial: bool = False,
    embedder: Embedder = lambda: None,
) -> str:
    """The whole page. It refers to nothing outside itself, and its policy forbids doing so."""
    figures, words = Figures(entries, counter, budget, embedder), Wording(masked)
    rows = step_rows(figures, words)
    script = _asset("report.js")
    template = _environment(words).from_string(_asset("report.html.jinja"))
    return template.render(
        name=name,
        version=__version__,
        masked=masked,
        is_partial=is_partial,
        figures=figures,
        kinds=KINDS,
        charts=charts,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        rows=rows,
        filters=filters(rows),
        top=_TOP,
        shares=list(shares),
        spent=combined([each for _, each in shares]),
        **_overview(figures),
        **_heading(figures, words, title, name),
        **_debate(figures),
        **_reported(figures.occupancy, words),
        **_calls(figures, words),
        **_repeats(figures),
        **_policies(figures),
    )


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _environment(words: Wording) -> Environment:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(
        line=words.line,
        preview=words.preview,
        who=who,
        plural=plural,
        age=format_age,
        cost=format_cost,
        about_cost=about_cost,
        short=format_tokens,
        commas="{:,}".format,
        percent=lambda share: "<1%" if 0 < share < 0.005 else f"{share:.0%}",
    )
    return environment


def _heading(figures: Figures, words: Wording, title: str | None, name: str) -> dict[str, str]:
    """What the session is about, and its first task if that is not the same."""
    task = next((step.text for step in figures.steps if step.kind == "task"), "")
    # A stored title is often the task's start, and may end inside a secret. The task is whole.
    if not title or " ".join(task[:2000].replace("\0", " ").split()).startswith(title):
        title = task
    elif words.masked:
        title = masked_title(title, task)
    heading = clip(words.whole(title), _HEADING) or words.line(name)
    return {"heading": heading, "task": "" if title == task else words.line(task, 240)}


def _debate(figures: Figures) -> dict[str, Any]:
    means = by_round((each.round, each.novelty.score) for each in figures.debate if each.novelty)
    rounds = [(n, list(said)) for n, said in groupby(figures.debate, lambda each: each.round)]
    return {"rounds": rounds, "novelty_of": dict(means), "dry_since": dry_since(means)}


def _overview(figures: Figures) -> dict[str, Any]:
    times = sorted(step.timestamp for step in figures.steps if step.timestamp)
    return {
        "times": times,
        "peak": max((sizes.total() for _, sizes in figures.held), default=0),
        "largest": sorted(figures.steps, key=figures.tokens, reverse=True)[:_TOP],
    }


def _reported(occupancy: Occupancy, words: Wording) -> dict[str, Any]:
    """The provider's counts, for a session that has them."""
    if occupancy.estimated or (peak := occupancy.peak) is None:
        return {"reported": None}
    points = []
    for prompt in occupancy.prompts:
        bands = occupancy.bands(prompt).items()
        points.append((prompt.step, total(Sizes({kind: size}) for (kind, _), size in bands)))
    ranked = occupancy.bands(peak).most_common()
    largest = [(words.line(band_name(band)), band[0], size) for band, size in ranked[:_BANDS]]
    if rest := ranked[_BANDS:]:
        largest.append((_others(len(rest)), "unseen", sum(size for _, size in rest)))
    return {
        "reported": points,
        "reported_kinds": REPORTED_KINDS,
        "fullest": peak,
        "bands": largest,
        "carried": [each for each in occupancy.carried()[:_TOP] if each.tokens],
    }


def _calls(figures: Figures, words: Wording) -> dict[str, Any]:
    by_peer: dict[str, list[Outgoing]] = {}
    for call in figures.calls:
        by_peer.setdefault(words.line(who(call)), []).append(call)
    bars = [
        Bar(name, len(calls), sum(map(figures.tokens, calls))) for name, calls in by_peer.items()
    ]
    # Agents come before tools, as in the rolling memory.
    ranked = sorted(by_peer.items(), key=lambda lane: (lane[1][0].kind == "call", -len(lane[1])))
    lanes = dict(ranked[:_LANES])
    if rest := ranked[_LANES:]:
        lanes[_others(len(rest))] = [call for _, calls in rest for call in calls]
    return {
        "peers": _with_the_rest(sorted(bars, key=lambda bar: -bar.tokens)),
        "lanes": lanes,
        "failed": sum(charts.outcome(call) == "failed" for call in figures.calls),
        "unfinished": sum(call.state not in FINAL_STATES for call in figures.calls),
    }


def _with_the_rest(bars: list[Bar]) -> list[Bar]:
    """The first few, and one for all the others. A single other keeps its name."""
    if len(rest := bars[_TOP:]) < 2:
        return bars
    calls, tokens = sum(bar.calls for bar in rest), sum(bar.tokens for bar in rest)
    return [*bars[:_TOP], Bar(_others(len(rest)), calls, tokens)]


def _others(count: int) -> str:
    return f"({plural(count, 'other')})"


def _repeats(figures: Figures) -> dict[str, Any]:
    tokens = {
        cause: [repeat.tokens for repeat in figures.repeats if repeat.cause == cause]
        for cause in get_args(Cause)
    }
    loops = (each for each in gathered(figures.repeats) if isinstance(each, Loop))
    return {
        "causes": [Bar(cause, len(each), sum(each)) for cause, each in tokens.items()],
        "wasteful": WASTEFUL,
        "waste": waste(figures.repeats),
        "loops": sorted(loops, key=lambda loop: -loop.tokens),
        "costliest": sorted(figures.repeats, key=lambda repeat: -repeat.tokens)[:_TOP],
    }


def _policies(figures: Figures) -> dict[str, Any]:
    scores = figures.replay.scores
    enough = bool(scores) and scores[0].judged >= ENOUGH_JUDGED
    winner = best(scores, Prices()) if enough else None
    return {
        "winner": winner,
        "saving": winner and describe_saving(winner, scores[-1], Prices()),
        "enough_judged": ENOUGH_JUDGED,
        "prices": Prices(),
        "as_it_ran": scores[-1] if scores else None,
    }

"""From a session's figures to the page."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple, get_args

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from memcli import __version__
from memcli.analysis.compare import ENOUGH_JUDGED, Prices, best
from memcli.analysis.loops import Loop, gathered, waste
from memcli.analysis.occupancy import Occupancy
from memcli.analysis.repeats import WASTEFUL, Cause
from memcli.analysis.sizes import Sizes, total
from memcli.analysis.usage import Totals, combined
from memcli.cli.report import charts
from memcli.cli.report.data import KINDS, REPORTED_KINDS, Figures
from memcli.cli.report.text import Wording, who
from memcli.cli.views.occupancy import band_name
from memcli.cli.views.usage import about_cost, format_cost
from memcli.context.builder import Counter
from memcli.log.events import Entry
from memcli.steps import Exchange, Outgoing
from memcli.text.units import format_age, format_tokens, plural

_LANES = 10
_TOP = 6
_BANDS = 7


class Bar(NamedTuple):
    name: str
    calls: int
    tokens: int


def render(
    name: str,
    entries: Sequence[Entry],
    counter: Counter,
    budget: int,
    shares: Sequence[tuple[str, Totals]] = (),
    *,
    masked: bool = True,
) -> str:
    """The whole page. It refers to nothing outside itself, and its policy forbids doing so."""
    figures, words = Figures(entries, counter, budget), Wording(masked)
    script = _asset("report.js")
    template = _environment(words).from_string(_asset("report.html.jinja"))
    return template.render(
        name=name,
        version=__version__,
        masked=masked,
        figures=figures,
        kinds=KINDS,
        charts=charts,
        style=Markup(_asset("report.css")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        rows=_rows(figures, words),
        shares=list(shares),
        spent=combined([each for _, each in shares]),
        **_overview(figures),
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


def _overview(figures: Figures) -> dict[str, Any]:
    times = sorted(step.timestamp for step in figures.steps if step.timestamp)
    return {
        "task": next((step for step in figures.steps if step.kind == "task"), None),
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
    largest = occupancy.bands(peak).most_common(_BANDS)
    return {
        "reported": points,
        "reported_kinds": REPORTED_KINDS,
        "fullest": peak,
        "bands": [(words.line(band_name(band)), band[0], size) for band, size in largest],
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
        lanes[f"({plural(len(rest), 'other')})"] = [call for _, calls in rest for call in calls]
    return {
        "peers": sorted(bars, key=lambda bar: -bar.tokens)[:_TOP],
        "lanes": lanes,
        "failed": sum(charts.outcome(call) == "failed" for call in figures.calls),
    }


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
        "loops": sorted(loops, key=lambda loop: -loop.tokens)[:_TOP],
        "costliest": sorted(figures.repeats, key=lambda repeat: -repeat.tokens)[:_TOP],
    }


def _policies(figures: Figures) -> dict[str, Any]:
    scores = figures.replay.scores
    enough = bool(scores) and scores[0].judged >= ENOUGH_JUDGED
    return {
        "winner": best(scores, Prices()) if enough else None,
        "enough_judged": ENOUGH_JUDGED,
        "prices": Prices(),
        "as_it_ran": scores[-1] if scores else None,
    }


def _rows(figures: Figures, words: Wording) -> list[dict[str, Any]]:
    """The steps as the page's script reads them."""
    repeats = {r.step.step_number: f"{r.cause} repeat of {r.of.handle}" for r in figures.repeats}
    return [
        {
            "number": step.step_number,
            "id": step.handle,
            "kind": step.kind,
            "who": words.line(who(step)),
            "state": step.state if isinstance(step, Exchange) else "",
            "time": f"{step.timestamp:%Y-%m-%d %H:%M:%S} UTC" if step.timestamp else "",
            "tokens": figures.tokens(step),
            "repeat": repeats.get(step.step_number, ""),
            "preview": words.preview(step),
            "fields": words.fields(step),
        }
        for step in figures.steps
    ]

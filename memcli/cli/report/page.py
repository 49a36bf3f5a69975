"""Rendering a session's figures as the page. All stored text is masked and escaped here."""

from __future__ import annotations

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from importlib.resources import files
from itertools import groupby
from typing import Any, NamedTuple, get_args

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from memcli import __version__
from memcli.analysis.compactions import Loss, restored
from memcli.analysis.compare import ENOUGH_JUDGED, Prices, recommended
from memcli.analysis.context_size import ContextSizes, Sizes
from memcli.analysis.debate import by_round, dry_since
from memcli.analysis.repeats import WASTEFUL, Cause, Loop, group_loops, waste
from memcli.analysis.transcript import shown_states
from memcli.analysis.usage import Totals, combined
from memcli.calls.describe import gist
from memcli.cli.charts import CATEGORY_LABELS, category_label
from memcli.cli.output import one_line, safe
from memcli.cli.report import charts
from memcli.cli.report.data import KINDS, EmbedderLoader, ReportFigures, total
from memcli.cli.sections import sections
from memcli.cli.views import compactions as compaction_view
from memcli.cli.views.compare import describe_saving
from memcli.cli.views.usage import about_cost, format_cost, format_output
from memcli.context.builder import CountsTokens
from memcli.log.events import Entry
from memcli.steps import ActionStep, Outgoing, Step
from memcli.text.masking import anonymous, masked_title, redact, redact_json
from memcli.text.shorten import clip, within_limit
from memcli.text.units import format_age, format_tokens, plural
from memcli.values import FINAL_STATES, local, to_json

Field = tuple[str, str]
"""A label and a text."""

StepRow = dict[str, Any]
"""A step as the page's script gets it."""

_LANES = 10
_TOP = 6
_PARTS_SHOWN = 7
_HEADING_LENGTH = 100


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
    embedder: EmbedderLoader = lambda: None,
) -> str:
    """Render the whole page. It loads nothing from outside, and its security policy forbids it."""
    figures, texts = ReportFigures(entries, counter, budget, embedder), ShownText(masked)
    rows = _step_rows(figures, texts)
    script = _asset("report.js")
    template = _environment(texts).from_string(_asset("report.html.jinja"))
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
        filters=_filters(rows),
        top=_TOP,
        shares=list(shares),
        spent=combined([each for _, each in shares]),
        **_overview(figures),
        **_heading(figures, texts, title, name),
        **_debate(figures),
        **_reported(figures.analysis.sizes, texts),
        **_calls(figures, texts),
        **_compactions(figures),
        **_repeats(figures),
        **_policies(figures),
    )


class ShownText:
    """Prepares stored text for the page: masked if asked, and with no control characters.

    A text is masked while it is whole. Once cut, a secret may no longer look like one.
    """

    def __init__(self, masked: bool) -> None:
        self.masked = masked
        self.whole = lru_cache(maxsize=50_000)(partial(within_limit, self._whole))

    def line(self, text: str, limit: int = 160) -> str:
        """The start of a text, on one line."""
        return one_line(self.whole(text), limit)

    def preview(self, step: Step, limit: int = 160) -> str:
        """What a step says or asks, on one line."""
        if isinstance(step, ActionStep):
            arguments = self._cleaned(self._masked(step.tool_args))
            return one_line(gist(ActionStep(step.tool_name, arguments)), limit)
        return self.line(step.text, limit)

    def loss(self, loss: Loss, limit: int = 240) -> str:
        """What was lost, on one line. Its text may be cut already, so this draws on its step."""
        if loss.kind in ("error", "refusal"):
            return f"{self.line(_who(loss.step))} {self.preview(loss.step, limit)}"
        whole = self.whole(loss.text)
        return one_line(" ".join(each for each in loss.missing if each in whole) or whole, limit)

    def fields(self, step: Step) -> Iterator[Field]:
        """Every text of a step that is not empty. Each argument of a call is one."""
        if task_id := getattr(step, "task_id", None):
            yield "Task id", self.whole(task_id)
        for label, content in sections(step):
            if isinstance(content, dict):
                yield from self._arguments(content)
            elif content:
                yield label, self.whole(content)

    def _masked(self, arguments: dict[str, Any]) -> Any:
        return redact_json(arguments) if self.masked else arguments

    def _cleaned(self, value: Any) -> Any:
        """Every text in a JSON value made ready to show, before a preview cuts any."""
        if isinstance(value, dict):
            return {self.whole(name): self._cleaned(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self._cleaned, value))
        return self.whole(value) if isinstance(value, str) else value

    def _arguments(self, arguments: dict[str, Any]) -> Iterator[Field]:
        for name, value in self._masked(arguments).items():
            yield self.whole(name), self.whole(value if isinstance(value, str) else to_json(value))

    def _whole(self, text: str) -> str:
        if not self.masked:
            return safe(text)
        plain = safe(masked := anonymous(text))
        # Dropping a control character can join the halves of a secret.
        return plain if plain == masked else redact(plain)


def _environment(texts: ShownText) -> Environment:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(
        line=texts.line,
        preview=texts.preview,
        loss=texts.loss,
        who=_who,
        plural=plural,
        age=format_age,
        cost=format_cost,
        output=format_output,
        about_cost=about_cost,
        short=format_tokens,
        commas="{:,}".format,
        percent=lambda share: "<1%" if 0 < share < 0.005 else f"{share:.0%}",
    )
    return environment


def _asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def _who(step: Step) -> str:
    """The tool, peer or speaker, or else the kind of step."""
    return step.who or step.kind


def _step_rows(figures: ReportFigures, texts: ShownText) -> list[StepRow]:
    repeats = {repeat.step.step_number: repeat for repeat in figures.repeats}
    rounds = {each.step.step_number: each.round for each in figures.debate}
    links = _links(figures)
    unreadable = {
        each.step.step_number: [("Summary", compaction_view.why_no_summary(each))]
        for each in figures.analysis.compactions
        if each.step.kind == "compaction" and not each.step.text
    }

    def row(step: Step, state: str) -> StepRow:
        number = step.step_number
        return {
            "number": number,
            "id": step.handle,
            "kind": step.kind,
            "who": texts.whole(_who(step)),
            "state": state,
            "failed": step.failed,
            "cause": repeats[number].cause if number in repeats else "",
            "round": f"round {rounds[number]}" if number in rounds else "",
            "time": f"{local(step.timestamp):%Y-%m-%d %H:%M:%S %Z}" if step.timestamp else "",
            "tokens": figures.tokens(step),
            "links": links.get(number, {}),
            "preview": texts.preview(step),
            "fields": unreadable.get(number) or list(texts.fields(step)),
        }

    return list(map(row, figures.steps, shown_states(figures.steps, reversed(figures.steps))))


def _links(figures: ReportFigures) -> dict[int, dict[str, list[str]]]:
    """For each step, the ids of related steps, under the phrase that introduces them."""
    links: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)

    def link(step: Step, phrase: str, other: Step) -> None:
        links[step.step_number].setdefault(phrase, []).append(other.handle)

    for repeat in figures.repeats:
        link(repeat.step, f"{repeat.cause} repeat of", repeat.of)
        link(repeat.of, "repeated by", repeat.step)
    for _, step, novelty in figures.debate:
        if novelty and novelty.is_repeat and novelty.nearest:
            link(step, "says again what was said in", novelty.nearest)
    return links


def _filters(rows: Iterable[StepRow]) -> dict[str, Counter[str]]:
    """The choices of the list's filter, by group, each with its number of steps."""
    groups = {"Type": "kind", "State": "state", "Repeats": "cause", "Debate": "round"}
    found: dict[str, Counter[str]] = {label: Counter() for label in groups}
    for row in rows:
        if row["cause"]:
            found["Repeats"]["repeat"] += 1
        if row["failed"] and row["state"] != "failed":
            found["State"]["failed"] += 1
        for label, key in groups.items():
            found[label].update([row[key]] if row[key] else [])
    return {label: counts for label, counts in found.items() if counts}


def _overview(figures: ReportFigures) -> dict[str, Any]:
    times = sorted(local(step.timestamp) for step in figures.steps if step.timestamp)
    return {
        "times": times,
        "inherited": len(figures.analysis.history.state.inherited),
        "peak": figures.analysis.sizes.largest_count,
        "largest": sorted(figures.steps, key=figures.tokens, reverse=True)[:_TOP],
    }


def _heading(
    figures: ReportFigures, texts: ShownText, title: str | None, name: str
) -> dict[str, str]:
    """What the session is about, and its first task if that is not the same."""
    task = next((step.text for step in figures.steps if step.kind == "task"), "")
    # A stored title is often the task's start, and may end inside a secret. The task is whole.
    if not title or " ".join(task[:2000].replace("\0", " ").split()).startswith(title):
        title = task
    elif texts.masked:
        title = masked_title(title, task)
    heading = clip(texts.whole(title), _HEADING_LENGTH) or texts.line(name)
    return {"heading": heading, "task": "" if title == task else texts.line(task, 240)}


def _debate(figures: ReportFigures) -> dict[str, Any]:
    means = by_round((each.round, each.novelty.score) for each in figures.debate if each.novelty)
    rounds = [(n, list(said)) for n, said in groupby(figures.debate, lambda each: each.round)]
    return {"rounds": rounds, "novelty_of": dict(means), "dry_since": dry_since(means)}


def _reported(sizes: ContextSizes, texts: ShownText) -> dict[str, Any]:
    """The provider's counts, for a session that has them."""
    if sizes.estimated or (peak := sizes.peak) is None:
        return {"reported": None}
    points = []
    for prompt in sizes.prompts:
        parts = sizes.breakdown(prompt).items()
        points.append((prompt.step, total(Sizes({kind: size}) for (kind, _), size in parts)))
    ranked = sizes.breakdown(peak).most_common()
    largest = [
        (texts.line(category_label(category)), category[0], size)
        for category, size in ranked[:_PARTS_SHOWN]
    ]
    if rest := ranked[_PARTS_SHOWN:]:
        largest.append((_others(len(rest)), "unseen", sum(size for _, size in rest)))
    return {
        "reported": points,
        "reported_kinds": {
            kind: name[0].upper() + name[1:] for kind, name in CATEGORY_LABELS.items()
        },
        "peak_prompt": peak,
        "peak_parts": largest,
        "carried": [each for each in sizes.carried()[:_TOP] if each.tokens],
    }


class Bar(NamedTuple):
    """One bar of a chart of calls: a tool, a peer or a cause of repeats."""

    name: str
    calls: int
    tokens: int


def _calls(figures: ReportFigures, texts: ShownText) -> dict[str, Any]:
    by_name: dict[str, list[Outgoing]] = {}
    for call in figures.calls:
        by_name.setdefault(texts.line(_who(call)), []).append(call)
    bars = [
        Bar(name, len(calls), sum(map(figures.tokens, calls))) for name, calls in by_name.items()
    ]
    # Agents come before tools, as in the rolling memory.
    ranked = sorted(by_name.items(), key=lambda lane: (lane[1][0].kind == "call", -len(lane[1])))
    lanes = dict(ranked[:_LANES])
    if rest := ranked[_LANES:]:
        lanes[_others(len(rest))] = [call for _, calls in rest for call in calls]
    return {
        "peers": _with_the_rest(sorted(bars, key=lambda bar: -bar.tokens)),
        "lanes": lanes,
        "failed": sum(call.failed for call in figures.calls),
        "unfinished": sum(call.state not in FINAL_STATES for call in figures.calls),
    }


def _with_the_rest(bars: list[Bar]) -> list[Bar]:
    """The first few bars, and one for all the others. A single other keeps its name."""
    if len(rest := bars[_TOP:]) < 2:
        return bars
    calls, tokens = sum(bar.calls for bar in rest), sum(bar.tokens for bar in rest)
    return [*bars[:_TOP], Bar(_others(len(rest)), calls, tokens)]


def _others(count: int) -> str:
    return f"({plural(count, 'other')})"


def _compactions(figures: ReportFigures) -> dict[str, Any]:
    found = figures.analysis.compactions
    shares = restored(figures.analysis.history, found)
    return {"compacted": list(zip(found, shares, strict=True)), "compaction_view": compaction_view}


def _repeats(figures: ReportFigures) -> dict[str, Any]:
    tokens = {
        cause: [repeat.tokens for repeat in figures.repeats if repeat.cause == cause]
        for cause in get_args(Cause)
    }
    loops = (each for each in group_loops(figures.repeats) if isinstance(each, Loop))
    return {
        "causes": [Bar(cause, len(each), sum(each)) for cause, each in tokens.items()],
        "wasteful": WASTEFUL,
        "waste": waste(figures.repeats),
        "loops": sorted(loops, key=lambda loop: -loop.tokens),
        "costliest": sorted(figures.repeats, key=lambda repeat: -repeat.tokens)[:_TOP],
    }


def _policies(figures: ReportFigures) -> dict[str, Any]:
    scores = figures.replay.scores
    winner = recommended(scores, Prices())
    return {
        "winner": winner,
        "saving": winner and describe_saving(winner, scores[-1], Prices()),
        "enough_judged": ENOUGH_JUDGED,
        "prices": Prices(),
        "as_it_ran": scores[-1] if scores else None,
    }

"""The steps as the page's script reads them, and the filters that pick among them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from memcli.analysis.transcript import shown_state
from memcli.cli.report.data import Figures
from memcli.cli.report.text import Wording, who
from memcli.steps import Step

Row = dict[str, Any]


def step_rows(figures: Figures, words: Wording) -> list[Row]:
    repeats = {repeat.step.step_number: repeat for repeat in figures.repeats}
    rounds = {each.step.step_number: each.round for each in figures.debate}
    links = _links(figures)

    def row(step: Step) -> Row:
        number = step.step_number
        return {
            "number": number,
            "id": step.handle,
            "kind": step.kind,
            "who": words.line(who(step)),
            "state": shown_state(step, figures.replied_at),
            "cause": repeats[number].cause if number in repeats else "",
            "round": f"round {rounds[number]}" if number in rounds else "",
            "time": f"{step.timestamp:%Y-%m-%d %H:%M:%S} UTC" if step.timestamp else "",
            "tokens": figures.tokens(step),
            "links": links.get(number, {}),
            "preview": words.preview(step),
            "fields": words.fields(step),
        }

    return [row(step) for step in figures.steps]


def filters(rows: Iterable[Row]) -> dict[str, Counter[str]]:
    """By group, each value that the rows have, and how many have it."""
    groups = {"Type": "kind", "State": "state", "Repeats": "cause", "Debate": "round"}
    found: dict[str, Counter[str]] = {label: Counter() for label in groups}
    for row in rows:
        found["Repeats"].update(["repeat"] if row["cause"] else [])
        for label, key in groups.items():
            found[label].update([row[key]] if row[key] else [])
    return {label: counts for label, counts in found.items() if counts}


def _links(figures: Figures) -> dict[int, dict[str, list[str]]]:
    """For each step, the ids of other steps, under the words that lead to them."""
    links: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)

    def link(step: Step, words: str, other: Step) -> None:
        links[step.step_number].setdefault(words, []).append(other.handle)

    for repeat in figures.repeats:
        link(repeat.step, f"{repeat.cause} repeat of", repeat.of)
        link(repeat.of, "repeated by", repeat.step)
    for _, step, novelty in figures.debate:
        if novelty and novelty.is_repeat and novelty.nearest:
            link(step, "says again what was said in", novelty.nearest)
    return links

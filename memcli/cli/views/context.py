"""Printing a context: in full, as an overview, and as it changes during a replay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.diff import form_of
from memcli.calls.describe import headline
from memcli.cli.charts import share_bar, swatches
from memcli.cli.output import one_line, paged, print_json, say, write
from memcli.cli.views.table import Cell, Column, print_table, print_wrapped
from memcli.context.builder import Replay
from memcli.context.compaction import Policy
from memcli.context.context import Context, call_tokens, usage
from memcli.context.parts import Part
from memcli.errors import BudgetError
from memcli.log.events import Entry
from memcli.steps import Step
from memcli.text import tokens
from memcli.text.units import plural

_FORM_STYLES = {"whole": "green", "excerpt": "yellow", "compressed": "cyan"}
_WIDEST_BAR = 72
_COLUMNS = (Column("Steps"), Column("Form"), Column("Tokens", right=True), Column("", fills=True))


def print_context(context: Context, overview: bool) -> None:
    """Print the dashboard, with a bar on a terminal. An `overview` has a row for each part."""
    with paged() as out:
        if overview:
            _print_overview(out, context)
            return
        write(out, context.dashboard())
        if out.is_terminal and context.tokens:
            _print_bar(out, context)
            out.print(Text("--overview lists the steps, and --why ID explains one.", "dim"))


def _print_overview(out: Console, context: Context) -> None:
    out.print(Text(usage(context.tokens, context.budget, context.estimated), "bold"))
    if not context.tokens:
        return
    _print_bar(out, context)
    out.print()
    print_wrapped(out, _reasons(context))
    out.print()
    print_table(out, _COLUMNS, (row for part in context.parts for row in _rows(part)))


def _reasons(context: Context) -> Iterator[tuple[Text, str]]:
    """How many steps have each form for each reason. Every gap is counted in one line."""
    counts: Counter[tuple[str, str]] = Counter()
    for part in context.parts:
        counts[part.form, part.why] += len(part.steps)
    for form, style in _FORM_STYLES.items():
        for (each, why), count in counts.items():
            if each == form:
                yield Text(f"{count:,} {form}", style), one_line(why)
    if gaps := [part.omitted for part in context.parts if part.form == "gap"]:
        yield Text(f"{sum(gaps):,} dropped", "dim"), f"left out, in {plural(len(gaps), 'gap')}"


def _rows(part: Part) -> Iterator[list[Cell]]:
    """A row for each call that has messages of its own, and one for any other part but a gap."""
    if part.form == "gap":
        return
    if not part.text and (calls := call_tokens(part)):
        for call, size in calls:
            form = "excerpt" if call.step_number in part.shortened else "whole"
            yield [call.handle, (form, _FORM_STYLES[form]), f"{size:,}", headline(call)]
        return
    first, *others = part.steps
    ids = f"{first.handle} +{len(others)}" if others else first.handle
    yield [ids, (part.form, _FORM_STYLES[part.form]), f"{part.tokens:,}", headline(first)]


def _print_bar(out: Console, context: Context) -> None:
    sizes = shares(context)
    total, drawn_as = sum(sizes.values()), swatches(sizes)
    bar = share_bar(list(sizes.values()), drawn_as, min(out.width, _WIDEST_BAR))
    legend = [
        Text.assemble(swatch, f" {label:14}{size:9,} {size / total:5.0%}")
        for (label, size), swatch in zip(sizes.items(), drawn_as, strict=True)
    ]
    calls = [pair for part in context.parts if not part.text for pair in call_tokens(part)]
    if largest := sorted(calls, key=lambda pair: -pair[1])[:3]:
        named = ", ".join(f"{call.handle} ({size:,})" for call, size in largest)
        legend.append(Text(f"Largest: {named}", "dim"))
    out.print(bar, *legend, sep="\n")


def shares(context: Context) -> dict[str, int]:
    """How many of a context's tokens each kind of content takes, and how many are `free`."""
    sizes = dict.fromkeys(("system prompt", "conversation", "whole results", "excerpts"), 0)
    for part in context.parts:
        if not part.text:
            sizes[_share_of(part)] += part.tokens
    sizes["compressed"] = context.tokens - sum(sizes.values())
    sizes["free"] = (context.budget or 0) - context.tokens
    return {label: size for label, size in sizes.items() if size > 0}


def _share_of(part: Part) -> str:
    if part.steps[0].id:
        return "whole results" if part.form == "whole" else "excerpts"
    return "system prompt" if part.steps[0].kind == "system" else "conversation"


def print_why(context: Context, step: Step, at: int | None, as_json: bool) -> None:
    """Print the form that a step has in a context, and the reason."""
    form, reason = context.why(step.step_number)
    if at is not None and step.step_number > at:
        reason = f"it is step {step.step_number}, which at step {at} was yet to come"
    if as_json:
        print_json({"id": step.handle, "step": step.step_number, "form": form, "why": reason})
        return
    say(f"{step.handle} is {'an excerpt' if form == 'excerpt' else form}: {reason}.")
    for part in context.parts:
        if part.text and any(each.step_number == step.step_number for each in part.steps):
            say(part.text, "dim")


def beside_reported(context: Context, reported: tuple[int, int] | None, command: str) -> str:
    """A notice that compares an imported session's context with its provider's count.

    `reported` is a step and the count after it. `command` is how the user would type `usage`.
    """
    if context.policy == "recorded":
        what = f"what the transcript holds of the agent's context: {context.tokens:,} tokens"
    else:
        what = f"a simulation of the policy {context.policy} on an imported trace"
    explanation = f"This is {what}."
    if reported is None:
        return f"{explanation} The trace reports no size for it."
    step, size = reported
    counted = f"The provider counted {size:,} after step {step:,}"
    return f"{explanation} {counted}; {command} shows what filled it."


def context_json(context: Context) -> dict[str, Any]:
    return {
        "policy": context.policy,
        "budget": context.budget,
        "tokens": context.tokens,
        "tokens_estimated": context.estimated,
        "parts": [
            {
                "form": part.form,
                "ids": [step.handle for step in part.steps],
                "tokens": part.tokens,
                "text": part.text or None,
                "why": part.why or None,
            }
            for part in context.parts
        ],
        "dashboard": context.dashboard(),
    }


def listed(ids: Sequence[str], most: int = 6) -> str:
    """The ids joined by commas. Beyond the `most`, the rest are only counted."""
    if len(ids) <= most:
        return ", ".join(ids)
    return f"{', '.join(ids[: most - 1])} and {len(ids) - most + 1:,} more"


class ContextWatch:
    """Builds the context at each entry of a replay, and says when it shortened steps."""

    def __init__(
        self,
        entries: Sequence[Entry],
        policy: Policy,
        budget: int | None,
        counter: tokens.TokenCounter,
    ) -> None:
        self._replay = Replay(entries, policy, budget, counter)
        self._entries = enumerate(entries, 1)
        self._context = self._replay.context(0)
        self._forms: dict[str, str] = {}
        self._step_number = 0
        self._problem: str | None = None
        self.compressions = 0

    def advance(self) -> Text | None:
        """Go on by one entry. Returns a line to print, if steps were shortened or dropped."""
        position, entry = next(self._entries)
        if isinstance(entry, Step):
            self._step_number = entry.step_number
        try:
            context = self._replay.context(position)
        except BudgetError as error:
            known, self._problem = self._problem, str(error)
            return None if known else self._line("over", "red", "the context does not fit")
        before, self._context, self._problem = self._context, context, None
        changes = self._changes(context)
        if not changes:
            return None
        self.compressions += 1
        summary = "; ".join(f"{_id_or_count(ids)} {form}" for form, ids in changes.items())
        return self._line(
            "fit", "cyan", f"{before.tokens:,} → {context.tokens:,} tokens: {summary}"
        )

    def summary(self) -> str:
        if self._problem:
            return self._problem
        context, counts = self._context, Counter(self._forms.values())
        used = f"{'~' if context.estimated else ''}{context.tokens:,}"
        of_budget = f" of {context.budget:,}" if context.budget else ""
        return (
            f"Context ({context.policy}, simulated): {used}{of_budget} tokens,"
            f" shortened {plural(self.compressions, 'time')}. {plural(counts['whole'], 'step')}"
            f" whole, {counts['excerpted']:,} excerpted, {counts['compressed']:,} compressed."
        )

    def _changes(self, context: Context) -> dict[str, list[str]]:
        """The steps that are shorter than they were, by the form that they now have."""
        forms = {step.handle: form_of(part, step) for part in context.parts for step in part.steps}
        changes: dict[str, list[str]] = {"excerpted": [], "compressed": [], "dropped": []}
        for handle in self._forms | forms:
            form = forms.get(handle, "dropped")
            if form not in ("whole", self._forms.get(handle)):
                changes[form].append(handle)
        self._forms = forms
        return {form: ids for form, ids in changes.items() if ids}

    def _line(self, sign: str, style: str, text: str) -> Text:
        return Text.assemble((f"{self._step_number:5}  ", "dim"), (f"{sign:>5}  {text}", style))


def _id_or_count(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else f"{len(ids):,}"

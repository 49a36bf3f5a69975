"""Contexts for people: in full, at a glance, and as they change over a session."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.text import Text

from memcli.analysis.diff import form_of
from memcli.calls.describe import headline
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

# Each share has a character as well as a colour, so that the bar reads without colours too.
_SHARES = {
    "system prompt": ("=", "magenta"),
    "conversation": ("+", "blue"),
    "whole results": ("█", "green"),
    "excerpts": ("▒", "yellow"),
    "compressed": (":", "cyan"),
    "free": ("░", "dim"),
}
_FORM_STYLES = {"whole": "green", "excerpt": "yellow", "compressed": "cyan"}
_WIDEST_BAR = 72
_COLUMNS = (Column("Steps"), Column("Form"), Column("Tokens", right=True), Column("", fills=True))


def print_overview(out: Console, context: Context) -> None:
    out.print(Text(usage(context.tokens, context.budget, context.estimated), "bold"))
    if not context.tokens:
        return
    print_bar(out, context)
    out.print()
    print_wrapped(out, _reasons(context))
    out.print()
    print_table(out, _COLUMNS, (row for part in context.parts for row in _rows(part)))


def shares(context: Context) -> dict[str, int]:
    """Where the tokens go. The shares add up to the context's tokens."""
    found = dict.fromkeys(list(_SHARES)[:-1], 0)
    for part in context.parts:
        if not part.text:
            found[_share_of(part)] += part.tokens
    found["compressed"] = context.tokens - sum(found.values())
    return found


def _share_of(part: Part) -> str:
    if part.steps[0].id:
        return "whole results" if part.form == "whole" else "excerpts"
    return "system prompt" if part.steps[0].kind == "system" else "conversation"


def print_bar(out: Console, context: Context) -> None:
    sizes = shares(context) | {"free": max((context.budget or 0) - context.tokens, 0)}
    total, width = sum(sizes.values()), min(out.width, _WIDEST_BAR)
    bar, legend, so_far = Text(), [], 0
    for name, size in sizes.items():
        if size > 0:
            sign, style = _SHARES[name]
            so_far += size
            bar.append(sign * (round(so_far / total * width) - len(bar)), style)
            legend.append(Text.assemble((sign, style), f" {name:14}{size:9,} {size / total:5.0%}"))
    calls = [pair for part in context.parts if not part.text for pair in call_tokens(part)]
    if largest := sorted(calls, key=lambda pair: -pair[1])[:3]:
        named = ", ".join(f"{call.handle} ({size:,})" for call, size in largest)
        legend.append(Text(f"Largest: {named}", "dim"))
    out.print(bar, *legend, sep="\n")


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


def listed(ids: Sequence[str], most: int = 6) -> str:
    if len(ids) <= most:
        return ", ".join(ids)
    return f"{', '.join(ids[: most - 1])} and {len(ids) - most + 1:,} more"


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


def print_context(context: Context, overview: bool) -> None:
    """The dashboard, with a bar on a terminal; or, as an `overview`, a row for each part."""
    with paged() as out:
        if overview:
            print_overview(out, context)
            return
        write(out, context.dashboard())
        if out.is_terminal and context.tokens:
            print_bar(out, context)
            out.print(Text("--overview lists the steps, and --why ID explains one.", "dim"))


def beside_reported(context: Context, reported: tuple[int, int] | None, usage: str) -> str:
    """What a context of an imported session is, beside what its provider counted."""
    if context.policy == "recorded":
        ours = (
            f"This is what the transcript holds of the agent's context: {context.tokens:,} tokens."
        )
    else:
        ours = f"This is a simulation of the policy {context.policy} on an imported trace."
    if reported is None:
        return f"{ours} The trace reports no size for it."
    step, size = reported
    return (
        f"{ours} The provider counted {size:,} after step {step:,}; {usage} shows what filled it."
    )


def print_why(context: Context, step: Step, at: int | None, as_json: bool) -> None:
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


class ContextWatch:
    """Follows a log as it is played, and tells whenever steps lose ground in its context."""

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
        said = "; ".join(f"{_count(ids)} {form}" for form, ids in changes.items())
        return self._line("fit", "cyan", f"{before.tokens:,} → {context.tokens:,} tokens: {said}")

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


def _count(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else f"{len(ids):,}"

"""Contexts for people: in full, one step's reason, and how they change over a replay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rich.text import Text

from memcli.analysis.diff import form_of
from memcli.cli.output import paged, print_json, say, write
from memcli.cli.views.overview import print_bar, print_overview
from memcli.context.builder import Policy, Replay
from memcli.context.context import Context
from memcli.errors import BudgetError
from memcli.log.events import Entry
from memcli.steps import Step
from memcli.text import tokens
from memcli.text.units import plural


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
        self, entries: Sequence[Entry], policy: Policy, budget: int | None, counter: tokens.Counter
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

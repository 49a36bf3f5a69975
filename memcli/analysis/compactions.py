"""What each of the agent's own compactions kept and lost, and what it then read again."""

from __future__ import annotations

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import get_args

from memcli.analysis.brief import Brief, BriefWriter
from memcli.analysis.context_size import BY_FIT, ContextHistory, ContextSizes
from memcli.analysis.essentials import EssentialKind, attempt_key, essentials
from memcli.analysis.repeats import Repeat
from memcli.analysis.summary import AgentSummary
from memcli.calls.describe import outcome_of
from memcli.messages.usage import as_count
from memcli.steps import ActionStep, DelegationStep, Step
from memcli.values import FINAL_STATES

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")


@dataclass(frozen=True)
class Loss:
    """Something that mattered, and that a compaction dropped without its summary having it."""

    step: Step
    kind: EssentialKind
    text: str
    missing: tuple[str, ...] = ()
    """The sentences of an instruction that the summary lacks."""


@dataclass
class Compaction:
    """One of the agent's own compactions: its sizes, and what it dropped, kept and lost."""

    step: Step
    dropped: list[Step]
    kept: list[Step]
    lost: list[Loss] = field(default_factory=list)
    rereads: list[Repeat] = field(default_factory=list)
    tokens_before: int | None = None
    tokens_after: int | None = None
    """None if no request followed."""
    estimated: bool = False
    """Whether those are our counts of the transcript, and not the provider's."""

    @property
    def encrypted(self) -> bool:
        return bool(self.step.extras.get("encrypted"))

    @property
    def is_cut(self) -> bool:
        """Whether `fit` made it. Its summary is then the digest."""
        return self.step.extra == BY_FIT

    def awaited(self, step: DelegationStep) -> bool:
        """Whether a delegation had no answer at this compaction, though it may have one now."""
        noted = self.step.extras.get("open")
        return step.state not in FINAL_STATES or (isinstance(noted, list) and step.call_id in noted)


def find_compactions(
    history: ContextHistory, sizes: ContextSizes, repeats: Sequence[Repeat]
) -> list[Compaction]:
    """Each compaction of a session, with its sizes, its losses and the repeats that it caused."""
    found, summarised = [Compaction(*each) for each in history.compactions], list[Loss]()
    ends = [0, *(each.step.step_number for each in found), float("inf")]
    for each, start, end in zip(found, ends, ends[2:], strict=False):
        _measure(each, sizes, start, end)
        # What lived on only in the last summary is lost now, unless this one has it too.
        at_risk = [*_still_open(summarised, each), *_at_risk(each)]
        summary = AgentSummary(
            "\n".join([each.step.text, *(s.text for s in each.kept if not s.id)])
        )
        judged = [(loss, _lacking(summary, loss)) for loss in at_risk]
        summarised = [loss for loss, lacked in judged if not lacked]
        lost = {(loss.kind, loss.text): loss for _, loss in judged if loss}
        each.lost = sorted(lost.values(), key=lambda loss: get_args(EssentialKind).index(loss.kind))
    dropped_by = {step.step_number: each for each in found for step in each.dropped}
    for repeat in repeats:
        cause = dropped_by.get(repeat.of.step_number) if repeat.cause == "forgotten" else None
        if cause and cause.step.step_number < repeat.step.step_number:
            cause.rereads.append(repeat)
    return found


def restored(history: ContextHistory, compactions: Sequence[Compaction]) -> Iterator[list[float]]:
    """For each compaction, the share of each loss that a brief written just after it would hold."""
    writer, fed = BriefWriter(), 0
    for each in compactions:
        if not each.lost or each.is_cut:  # No brief follows a cut.
            yield [0.0] * len(each.lost)
            continue
        for entry in history.entries[fed : (fed := history.ends[each.step.step_number])]:
            writer.feed(entry)
        yield _shares_in(writer.write(), each.lost)


def _shares_in(brief: Brief, losses: Sequence[Loss]) -> list[float]:
    whole = AgentSummary(brief.text)

    def share(loss: Loss) -> float:
        if loss.missing:
            held = filter(whole.quotes, loss.missing)
            return sum(map(len, held)) / sum(map(len, loss.missing))
        is_listed = loss.kind != "file" and loss.step.step_number in brief.steps
        return float(is_listed or (loss.kind == "file" and not _lacking(whole, loss)))

    return list(map(share, losses))


def _measure(compaction: Compaction, sizes: ContextSizes, start: float, end: float) -> None:
    """Set its sizes from the prompts on either side. A size that the agent noted comes first."""
    number = compaction.step.step_number
    first, middle, last = (bisect_left(sizes.totals, (step,)) for step in (start, number, end))
    before, after = sizes.totals[first:middle], sizes.totals[middle:last]
    noted = as_count(compaction.step.extras.get("tokens_before"))
    compaction.tokens_before = noted or (before[-1][1] if before else None)
    compaction.tokens_after = after[0][1] if after else None
    compaction.estimated = sizes.estimated


def _at_risk(compaction: Compaction) -> Iterator[Loss]:
    """What mattered in the steps that it dropped, except requests that had been answered."""
    steps = sorted([*compaction.dropped, *compaction.kept], key=lambda step: step.step_number)
    gone = {step.step_number for step in compaction.dropped}
    for kind, text, (*_, step) in essentials(steps):
        answered = isinstance(step, DelegationStep) and not compaction.awaited(step)
        if step.step_number in gone and not answered:
            yield Loss(step, kind, text)


def _still_open(earlier: Sequence[Loss], compaction: Compaction) -> Iterator[Loss]:
    """The earlier losses, less the requests answered and the errors fixed since then."""
    since = (s for s in (*compaction.dropped, *compaction.kept) if isinstance(s, ActionStep))
    succeeded = {attempt_key(step) for step in since if step.state == "completed"}
    for loss in earlier:
        step = loss.step
        answered = isinstance(step, DelegationStep) and not compaction.awaited(step)
        fixed = (
            loss.kind == "error" and isinstance(step, ActionStep) and attempt_key(step) in succeeded
        )
        if not (answered or fixed):
            yield loss


def _lacking(summary: AgentSummary, loss: Loss) -> Loss | None:
    """The loss with what the summary lacks of it, or None if the summary has it all."""
    step = loss.step
    if loss.kind == "instruction":
        missing = tuple(s for s in _SENTENCE_END.split(loss.text) if not summary.says(s))
        return replace(loss, missing=missing) if missing else None
    if isinstance(step, DelegationStep):
        named = step.task_id and step.task_id in summary.text
        has = named or summary.says(_SENTENCE_END.split(step.request.strip())[0])
    elif isinstance(step, ActionStep) and loss.kind == "error":
        cause = outcome_of(step.result, failed=True).words
        has = bool(cause) and summary.says(cause)
    else:
        name = re.escape(posixpath.basename(loss.text))
        has = bool(re.search(rf"(?<![\w.-]){name}(?![\w-])", summary.text))
    return None if has else loss

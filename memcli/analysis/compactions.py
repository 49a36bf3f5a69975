"""What each of the agent's own compactions kept and lost, and what it then read again."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from memcli.analysis.brief import AgentSummary, write_brief
from memcli.analysis.context_size import ContextHistory, ContextSizes
from memcli.analysis.repeats import Repeat
from memcli.calls.describe import describe, outcome_of, summarize
from memcli.calls.effects import ParsedCall
from memcli.log.events import Entry, up_to
from memcli.messages.usage import as_count
from memcli.steps import ActionStep, DelegationStep, Step
from memcli.values import FINAL_STATES

LossKind = Literal["instruction", "delegation", "file", "error"]
"""In the order of how much it hurts to lose one."""

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|\n")


@dataclass(frozen=True)
class Loss:
    step: Step
    kind: LossKind
    text: str
    missing: tuple[str, ...] = ()
    """The sentences of an instruction that the summary lacks."""


@dataclass
class Compaction:
    step: Step
    dropped: list[Step]
    kept: list[Step] = field(default_factory=list)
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

    def awaited(self, step: DelegationStep) -> bool:
        """Whether a delegation had no answer then, though it may have one now."""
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
        at_risk = [*_unsettled(summarised, each), *_at_risk(each)]
        summary = AgentSummary(
            "\n".join([each.step.text, *(s.text for s in each.kept if not s.id)])
        )
        judged = [(loss, _lacking(summary, loss)) for loss in at_risk]
        summarised = [loss for loss, lacked in judged if not lacked]
        lost = {(loss.kind, loss.text): loss for _, loss in judged if loss}
        each.lost = sorted(lost.values(), key=lambda loss: get_args(LossKind).index(loss.kind))
    dropped_by = {step.step_number: each for each in found for step in each.dropped}
    for repeat in repeats:
        cause = dropped_by.get(repeat.of.step_number) if repeat.cause == "forgotten" else None
        if cause and cause.step.step_number < repeat.step.step_number:
            cause.rereads.append(repeat)
    return found


def restored(entries: Sequence[Entry], compaction: Compaction) -> list[float]:
    """The share of each loss that a brief, written just after the compaction, would have held."""
    if not compaction.lost:
        return []
    brief = write_brief(up_to(entries, compaction.step.step_number))
    whole = AgentSummary(brief.text)

    def share(loss: Loss) -> float:
        if loss.missing:
            held = filter(whole.quotes, loss.missing)
            return sum(map(len, held)) / sum(map(len, loss.missing))
        is_listed = loss.kind != "file" and loss.step.step_number in brief.steps
        return float(is_listed or (loss.kind == "file" and not _lacking(whole, loss)))

    return list(map(share, compaction.lost))


def _measure(compaction: Compaction, sizes: ContextSizes, start: float, end: float) -> None:
    """By the prompts on either side, unless the agent noted the size that made it compact."""
    number = compaction.step.step_number
    before = [prompt.tokens for prompt in sizes.prompts if start <= prompt.step < number]
    after = [prompt.tokens for prompt in sizes.prompts if number <= prompt.step < end]
    noted = as_count(compaction.step.extras.get("tokens_before"))
    compaction.tokens_before = noted or (before[-1] if before else None)
    compaction.tokens_after = after[0] if after else None
    compaction.estimated = sizes.estimated


def _at_risk(compaction: Compaction) -> Iterator[Loss]:
    dropped, kept = compaction.dropped, compaction.kept
    files: dict[str, Step] = {}
    failures: dict[object, ActionStep] = {}
    for step in sorted([*dropped, *kept], key=lambda step: step.step_number):
        if isinstance(step, ActionStep):
            attempt = _attempt(step)
            if step.state == "completed":
                files |= dict.fromkeys(ParsedCall(step).likely.written, step)
                failures.pop(attempt, None)
            elif step.state == "failed" and ParsedCall(step).certain.access == "write":
                failures[attempt] = step
    gone = {step.step_number for step in dropped}
    for step in dropped:
        if step.kind == "task":
            yield Loss(step, "instruction", step.text)
        elif isinstance(step, DelegationStep) and compaction.awaited(step):
            yield Loss(step, "delegation", step.request)
    yield from (Loss(s, "file", path) for path, s in files.items() if s.step_number in gone)
    yield from (Loss(s, "error", summarize(s)) for s in failures.values() if s.step_number in gone)


def _unsettled(earlier: Sequence[Loss], compaction: Compaction) -> Iterator[Loss]:
    """Without the delegations that were answered since, and the errors that were mended."""
    since = (s for s in (*compaction.dropped, *compaction.kept) if isinstance(s, ActionStep))
    mended = {_attempt(step) for step in since if step.state == "completed"}
    for loss in earlier:
        step = loss.step
        answered = isinstance(step, DelegationStep) and not compaction.awaited(step)
        fixed = loss.kind == "error" and isinstance(step, ActionStep) and _attempt(step) in mended
        if not (answered or fixed):
            yield loss


def _attempt(step: ActionStep) -> tuple[str, ...]:
    """Trying again with other options, or other lines of one file, is the same attempt."""
    return tuple(
        ParsedCall(step).likely.written
        or describe(step).split()[: 1 if ParsedCall(step).certain.polls else 3]
    )


def _lacking(summary: AgentSummary, loss: Loss) -> Loss | None:
    """The loss, unless the summary has all of it."""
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

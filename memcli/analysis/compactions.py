"""What each of the agent's own compactions kept and lost, and what it then read again."""

from __future__ import annotations

import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from memcli.analysis.brief import Brief, write_brief
from memcli.analysis.context_size import BY_FIT, ContextHistory, ContextSizes
from memcli.analysis.essentials import essentials
from memcli.analysis.failures import attempt_keys, base_name, open_failures
from memcli.analysis.instructions import user_turns
from memcli.analysis.repeats import Repeat
from memcli.analysis.rereads import Reread, find_rereads
from memcli.analysis.summary import AgentSummary
from memcli.calls.describe import describe, gist, outcome_of, purpose_of, summarize
from memcli.calls.results import veto_of
from memcli.messages.usage import as_count
from memcli.steps import ActionStep, DelegationStep, Step
from memcli.text import Count
from memcli.text.sentences import sentences
from memcli.text.words import leaves
from memcli.values import FINAL_STATES

LossKind = Literal["instruction", "refusal", "delegation", "file", "error", "finding"]
"""The kinds, in the order in which they are listed."""

_SHORTEST_REPORT = 400
"""A shorter answer only says that the work is done."""
_MOST_JUDGED = 40
_REVIEW = re.compile(r"(?i)\b(?:review|audit|findings)")
_TAG = re.compile(r"<(\w[\w-]*)>[^<\n]*</\1>|</?[\w-]+>|^\[Tool: .*", re.M)


@dataclass(frozen=True)
class Loss:
    """Something that a compaction dropped without its summary having it."""

    step: Step
    kind: LossKind
    text: str
    """What it is. For a finding, the request that it answers, or else the report itself."""
    missing: tuple[str, ...] = ()
    """The sentences of an instruction that may still bind, and that the summary lacks."""
    is_finished: bool = False


@dataclass
class Compaction:
    """One of the agent's own compactions: its sizes, and what it dropped, kept and lost."""

    step: Step
    dropped: list[Step]
    kept: list[Step]
    lost: list[Loss] = field(default_factory=list)
    """What may still matter."""
    finished: list[Loss] = field(default_factory=list)
    """What the agent was done with, or had moved on from."""
    rereads: list[Reread] = field(default_factory=list)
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
    history: ContextHistory, sizes: ContextSizes, repeats: Sequence[Repeat], count: Count
) -> list[Compaction]:
    """Each compaction of a session, with its sizes, its losses and what was read again."""
    found, summarised = [Compaction(*each) for each in history.compactions], list[Loss]()
    ends = [0, *(each.step.step_number for each in found), float("inf")]
    for each, start, end in zip(found, ends, ends[2:], strict=False):
        _measure(each, sizes, start, end)
        # What lived on only in the last summary is lost now, unless this one has it too.
        steps = sorted([*each.dropped, *each.kept], key=lambda step: step.step_number)
        gone = {step.step_number for step in each.dropped}
        at_risk = [*_carried(summarised, each, steps), *_at_risk(each, steps, gone)]
        summary = AgentSummary(
            "\n".join([each.step.text, *(s.text for s in each.kept if not s.id)])
        )
        judged = [(loss, _lacking(summary, loss)) for loss in at_risk]
        summarised = [loss for loss, lacked in judged if not (lacked or loss.is_finished)]
        lacking = {(loss.kind, loss.text): loss for _, loss in judged if loss}
        for loss in sorted(lacking.values(), key=lambda loss: get_args(LossKind).index(loss.kind)):
            (each.finished if loss.is_finished else each.lost).append(loss)
    dropped_by = {step.step_number: each for each in found for step in each.dropped}
    dropped_at = {number: each.step.step_number for number, each in dropped_by.items()}
    for reread in find_rereads(history.state.steps.values(), dropped_at, repeats, count):
        dropped_by[reread.of.step_number].rereads.append(reread)
    return found


def restored(history: ContextHistory, compactions: Sequence[Compaction]) -> Iterator[list[float]]:
    """For each compaction, the share of each loss that a brief written just after it would hold."""
    for each in compactions:
        if not each.lost or each.is_cut:  # No brief follows a cut.
            yield [0.0] * len(each.lost)
            continue
        entries = history.entries[: history.ends[each.step.step_number]]
        yield _shares_in(write_brief(entries), each.lost)


def _shares_in(brief: Brief, losses: Sequence[Loss]) -> list[float]:
    whole = AgentSummary(brief.text)

    def share(loss: Loss) -> float:
        if loss.missing:
            held = filter(whole.quotes, loss.missing)
            return sum(map(len, held)) / sum(map(len, loss.missing))
        if loss.kind == "finding":
            return _share_said(whole, loss.step)
        is_listed = loss.kind != "file" and loss.step.step_number in brief.steps
        return float(is_listed or not _lacking(whole, loss))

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


def _at_risk(compaction: Compaction, steps: Sequence[Step], gone: set[int]) -> Iterator[Loss]:
    """All that is worth looking for in a summary, of the steps that are `gone`."""
    found = [*_instructions(steps), *_work(compaction, steps), *_stopped(steps)]
    found += _findings(compaction, steps)
    return (loss for loss in found if loss.step.step_number in gone)


def _instructions(steps: Sequence[Step]) -> Iterator[Loss]:
    for turn in user_turns(steps):
        standing = tuple(turn.standing())
        yield Loss(turn.step, "instruction", turn.step.text, standing, not standing)


def _work(compaction: Compaction, steps: Sequence[Step]) -> Iterator[Loss]:
    """The requests that await an answer, and the edited files. A commit finishes an edit."""
    committed = _last_commit(steps)
    for kind, text, (*_, step) in essentials(steps):
        if kind == "file":
            yield Loss(step, kind, text, is_finished=step.step_number < committed)
        elif isinstance(step, DelegationStep) and compaction.awaited(step):
            yield Loss(step, kind, text)


def _stopped(steps: Sequence[Step]) -> Iterator[Loss]:
    """The calls that failed, and those that the user refused. A refusal ends if it is later run."""
    still_open = {step.step_number for step in open_failures(steps)}
    ran: set[tuple[str, ...]] = set()
    for step in reversed([step for step in steps if isinstance(step, ActionStep)]):
        if veto_of(step) is not None:
            yield Loss(step, "refusal", describe(step), is_finished=attempt_keys(step) <= ran)
        elif step.state == "failed":
            is_finished = step.step_number not in still_open
            yield Loss(step, "error", summarize(step), is_finished=is_finished)
        elif step.state == "completed":
            ran |= attempt_keys(step)


def _findings(compaction: Compaction, steps: Sequence[Step]) -> Iterator[Loss]:
    """The reports of other agents, each once. A commit finishes research, but not a review."""
    committed, seen = _last_commit(steps), set[str]()
    for step in steps:
        is_answer = isinstance(step, DelegationStep) and not compaction.awaited(step)
        if not (is_answer or purpose_of(step) == "report"):
            continue
        if len(report := _report(step)) >= _SHORTEST_REPORT and report not in seen:
            seen.add(report)
            is_used = step.step_number < committed and not _REVIEW.search(step.text + report[:500])
            text = f"Answer to: {step.text}" if is_answer else report
            yield Loss(step, "finding", text, is_finished=is_used)


def _report(step: Step) -> str:
    """What an agent reported, without the client's wrapping and its log of that agent's calls."""
    text = _TAG.sub("", step.parts[-1]).strip()
    if text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return max(map(str, leaves(json.loads(text))), key=len).strip()
    return "" if text.startswith("Async agent launched") else text


def _last_commit(steps: Iterable[Step]) -> int:
    calls = (s for s in steps if isinstance(s, ActionStep) and s.state == "completed")
    commits = (s for s in calls if "commit" in s.text and ("git", "commit") in attempt_keys(s))
    return max((step.step_number for step in commits), default=0)


def _carried(
    earlier: Sequence[Loss], compaction: Compaction, steps: Sequence[Step]
) -> Iterator[Loss]:
    """What the last summary held, less what has been answered, committed or settled since."""
    committed = _last_commit(steps)
    for loss in earlier:
        step = loss.step
        if loss.kind == "delegation" and isinstance(step, DelegationStep):
            is_over = not compaction.awaited(step)
        elif loss.kind == "error":
            is_over = step not in open_failures([step, *steps])
        else:
            is_over = loss.kind == "file" and step.step_number < committed
        if not is_over:
            yield loss


def _lacking(summary: AgentSummary, loss: Loss) -> Loss | None:
    """The loss with what the summary lacks of it, or None if the summary has it all."""
    step = loss.step
    if loss.kind == "instruction":
        if missing := tuple(each for each in loss.missing if not summary.says(each)):
            return replace(loss, missing=missing)
        has = bool(loss.missing) or all(map(summary.says, sentences(loss.text)))
    elif loss.kind == "finding":
        has = _share_said(summary, step) >= 0.5
    elif isinstance(step, DelegationStep):
        named = bool(step.task_id and step.task_id in summary.text)
        has = named or all(map(summary.says, sentences(step.request)[:1]))
    elif loss.kind == "refusal":
        has = any(summary.says(f"{word} {gist(step)}") for word in ("not", "rejected"))
    elif isinstance(step, ActionStep) and loss.kind == "error":
        cause = outcome_of(step.result, failed=True).words
        has = bool(cause) and summary.says(cause)
    else:
        name = re.escape(base_name(loss.text))
        has = bool(re.search(rf"(?<![\w.-]){name}(?![\w-])", summary.text))
    return None if has else loss


def _share_said(summary: AgentSummary, step: Step) -> float:
    """How much of a report a summary says, judged by its longest sentences."""
    judged = sorted(sentences(_report(step)), key=len)[-_MOST_JUDGED:]
    return sum(len(each) for each in judged if summary.says(each)) / sum(map(len, judged))

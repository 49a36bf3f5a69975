"""What `fit` sent: recording each request, and reading it back as messages or as a context."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

from memcli.context.context import Context
from memcli.context.fit import FitResult
from memcli.context.parts import Part, Sizer, StepSummary, gap_marker
from memcli.context.prompt import Prompt, SentMessage
from memcli.context.rules import ADDED_BY_A_POLICY
from memcli.context.turns import Transcript
from memcli.errors import InvalidError, NotFoundError, StoreError
from memcli.log.events import Entry, Mark, MarkName
from memcli.messages.fields import Json
from memcli.messages.read import Message, plain
from memcli.steps import STEP_TYPES, Step
from memcli.store import sent
from memcli.store.codec import encode
from memcli.store.log import Log
from memcli.store.reader import Reader
from memcli.store.sent import Line, StoredRequest
from memcli.text.masking import redact_json
from memcli.text.tokens import TokenCounter
from memcli.values import to_json

ERASED = {"erased": True}
"""What stands in the record for a message of a step that was erased, or never stored."""
WITHHELD = {"withheld": True}
"""What stands for a shortened message in a session that masks secrets.

Shortening parts a secret from the name or the header by which masking knows it.
"""
_MESSAGES = Line((), "messages")
"""The line after a request's parts, and before its messages."""
_DIGEST = "\x01"
"""Stands around the index of a digest in a message, since the parts have its text already."""


class RequestRecorder:
    """Stores the requests of one conversation.

    A request's lines are the parts that its policy made, then its messages, then its settings.
    """

    def __init__(self, log: Log, masks: bool) -> None:
        self._log, self._masks = log, masks
        self._last: tuple[object, StoredRequest] | None = None
        """The last request that this object stored, with the state of the session at the time."""
        self._messages: WeakKeyDictionary[Message, str] = WeakKeyDictionary()
        self._parts: tuple[Sequence[Part], list[Line]] = (), []

    def lines(
        self, prompt: Prompt, messages: Sequence[SentMessage], given: Sequence[Any], about: Json
    ) -> list[Line]:
        """Return a request as lines. `given` is the caller's list, which may change later."""
        if prompt.parts != self._parts[0]:
            # Most entries of a digest are as they were in the one before.
            pairs = zip(*self._parts, strict=True)
            known = {_key(part): line for part, line in pairs if part.summaries}
            made = (known.get(_key(part)) or self._part_line(part) for part in prompt.parts)
            self._parts = prompt.parts, list(made)
        withheld = {
            step.step_number
            for part in (prompt.parts if self._masks else ())
            for step in part.steps
            if _has_own_text(part)
        }
        lines = [
            self._message_line(each, given)
            if withheld.isdisjoint(each.numbers)
            else Line(_quoted(each.numbers), to_json(WITHHELD))
            for each in messages
        ]
        return [*self._parts[1], _MESSAGES, *lines, Line((), to_json(about))]

    def store(self, lines: list[Line], result: FitResult, in_context: set[int]) -> None:
        """Store a request, and mark the steps that it no longer had whole, or had again.

        `in_context` has the steps that were whole by the log so far.
        """
        whole = result.whole_numbers
        with self._log.write() as log:
            known = log.session.id, log.session.epoch
            number = sent.last_number(log.sql, log.session.id)
            previous = self._previous(known, number)
            left = in_context.intersection(result.numbers) - whole
            marks: dict[MarkName, set[int]] = {"keep": whole - in_context, "cut": left}
            for name, numbers in marks.items():
                if stored := log.existing(numbers):
                    log.add_event(Mark(name, tuple(stored), timestamp=log.wall_clock))
            request = sent.append(
                log.sql,
                log.session.id,
                lines,
                previous,
                number=number + 1,
                step=log.session.steps,
                compacted=result.compacted,
            )
        self._last = (*known, self._log.db.rollbacks), request

    def parts_of(self, cut: str, steps: dict[int, Step], sizer: Sizer) -> list[Part] | None:
        """Return the parts of the cut with this hash, if the last request has them unchanged."""
        if self._masks:
            return None
        with self._log.read() as log:
            known = log.session.id, log.session.epoch
            last = self._previous(known, sent.last_number(log.sql, log.session.id))
        if last is None or _request_of(last).cut != cut:
            return None
        self._last = (*known, self._log.db.rollbacks), last
        lines = _part_lines(last.lines)
        is_whole = all(line.text and steps.keys() >= set(line.steps) for line in lines)
        return list(_parts(last.lines, steps, sizer)) if is_whole else None

    def _previous(self, known: tuple[int, int], number: int) -> StoredRequest | None:
        log = self._log
        state, last = self._last or (None, None)
        if last and (state, last.number) == ((*known, log.db.rollbacks), number):
            return last
        try:
            with log.read() as reader:
                return sent.find(reader.sql, known[0], number)
        except StoreError:  # A corrupt record must not keep later requests from being stored.
            return None

    def _message_line(self, message: SentMessage, given: Sequence[Any]) -> Line:
        text = self._messages.get(message.key) if message.key else None
        if text is None:
            body = plain(given[message.source or 0]) if message.body is None else message.body
            text = self._json(body)
            has_digest = message.source is None and message.numbers
            texts = (part.text for part in self._parts[0])
            for at, digest in enumerate(_digests(texts) if has_digest else ()):
                text = text.replace(digest, f"{_DIGEST}{at}{_DIGEST}")
            if message.key:
                self._messages[message.key] = text
        return Line(_quoted(message.numbers), text)

    def _part_line(self, part: Part) -> Line:
        about: Json = {"form": part.form, "tokens": part.tokens, "why": part.why}
        if part.form == "gap":
            about["omitted"] = part.omitted
        elif self._masks and _has_own_text(part):
            about["withheld"] = sorted(part.shortened)
        elif part.text:
            about["summaries"] = part.summaries
            about["marked"] = part.text != _text_of(part.summaries, marked=False)
        elif _has_own_text(part):
            shown = part.shortened or {part.steps[0].step_number}
            about["shown"] = [
                [step.kind, json.loads(encode(step))] if step.step_number in shown else None
                for step in part.steps
            ]
        return Line(_quoted([step.step_number for step in part.steps]), self._json(about))

    def _json(self, value: Json) -> str:
        return to_json(redact_json(json.loads(to_json(value))) if self._masks else value)


@dataclass(frozen=True)
class SentRequest:
    """One request as `fit` sent it."""

    number: int
    step: int
    """The number of the last step that was stored when it was made."""
    style: str | None
    policy: str
    budget: int | None
    tokens: int
    compacted: bool
    system: list[int]
    """The step of the system prompt, if that was sent apart."""
    lines: Sequence[Line]
    cut: str | None = None
    """A hash of the saved cut, if its parts are that cut's."""

    def messages(self, style: str) -> list[Json]:
        """Return its messages, which exist only in the style in which they were sent."""
        if self.style not in (None, style):
            raise InvalidError(
                f"Request {self.number} was sent in the style {self.style}, not {style}."
            )
        parts = (json.loads(line.text or "{}") for line in _part_lines(self.lines))
        digests, messages = _digests(map(_part_text, parts)), []
        for line in _message_lines(self.lines):
            pieces = line.text.split(_DIGEST)
            pieces[1::2] = [digests[int(at)] for at in pieces[1::2]]
            messages.append(json.loads("".join(pieces)) if line.text else dict(ERASED))
        return messages


def find_request(log: Reader, number: int | None) -> SentRequest | None:
    """Return the request with this number, or without one the latest, if there is any."""
    last = sent.last_number(log.sql, log.session.id, log.horizon)
    stored = sent.find(log.sql, log.session.id, last if number is None else number)
    if stored and stored.number <= last:
        return _request_of(stored)
    if number is None:
        return None
    if not last:
        raise NotFoundError(f"Session {log.session.name!r} has no request of `fit` or an adapter.")
    why = "was erased" if 0 < number < last else f"does not exist: the last is {last:,}"
    raise NotFoundError(f"Request {number:,} {why}.")


def context_of(
    request: SentRequest, entries: list[Entry], counter: TokenCounter, *, and_later: bool
) -> Context:
    """Return a request as a context. With `and_later`, the steps since then follow it, whole."""
    transcript, sizer = Transcript(), Sizer(counter)
    for entry in entries:
        transcript.feed(entry)
    state = transcript.state
    parts = list(_parts(request.lines, state.steps, sizer))
    covered = {step.step_number for part in parts for step in part.steps}
    held = [n for line in _message_lines(request.lines) if line.text for n in line.steps]
    why = "it came after the last compaction" if parts else "the whole history fits"
    later = (n for n in state.steps if n > request.step) if and_later else ()
    wanted = [*request.system, *held, *later]
    prompts, rest = list[Part](), list[Part]()
    for index in dict.fromkeys(transcript.turns_of(n for n in wanted if n not in covered)):
        turn = transcript.turns[index]
        is_prompt = turn[0].kind == "system" and not rest
        reason = "it is the system prompt" if turn[0].kind == "system" else why
        (prompts if is_prompt else rest).append(sizer.whole(turn).because(reason))
    parts = [*prompts, *parts, *rest]
    if and_later:
        parts = [p for p in parts if not any(s.step_number in state.removed for s in p.steps)]

    def why_dropped(number: int) -> str:
        if number > request.step:
            return f"it came after request {request.number:,}"
        return f"request {request.number:,} did not have it"

    tokens = sizer.total(parts) if and_later else request.tokens
    return Context(
        tuple(parts),
        tokens,
        request.budget,
        "recorded" if and_later else request.policy,
        not counter.exact,
        transcript.call_ids,
        why_dropped,
        lambda parts, style: {step.step_number for part in parts for step in part.steps},
        lambda: parts,
    )


def with_digests(log: Reader, entries: list[Entry]) -> list[Entry]:
    """Return a log's entries, with each cut's text: what stood in for the steps that it left."""
    ids = log.event_ids("cut")
    wanted, requests = set(ids), sent.every(log.sql, log.session.id)
    texts = {each.event: _stand_ins(each.lines) for each in requests if each.event in wanted}
    cuts = iter(ids)
    return [
        replace(entry, text=texts.get(next(cuts)) or None)
        if isinstance(entry, Mark) and entry.name == "cut"
        else entry
        for entry in entries
    ]


def _request_of(stored: StoredRequest) -> SentRequest:
    about = json.loads(stored.lines[-1].text)
    return SentRequest(stored.number, stored.step, lines=stored.lines, **about)


def _parts(lines: Sequence[Line], stored: dict[int, Step], sizer: Sizer) -> Iterator[Part]:
    for line in (each for each in _part_lines(lines) if each.text):
        about = json.loads(line.text)
        form, tokens, why = about["form"], about["tokens"], about["why"]
        if form == "gap":
            yield sizer.gap(about["omitted"])
            continue
        steps = [stored.get(number) or Step(step_number=number) for number in line.steps]
        if form == "compressed":
            summaries = _summaries(about) if "summaries" in about else _withheld(steps)
            text = _text_of(summaries, marked=about.get("marked", False))
            yield Part(form, tuple(steps), tokens, tokens, text, why, summaries=summaries)
            continue
        shortened = set(about.get("withheld", ()))
        for at, shown in enumerate(about.get("shown", ())):
            if shown:
                own = {name: getattr(steps[at], name) for name in ("step_number", "id")}
                steps[at] = STEP_TYPES[shown[0]](**own, **shown[1])
                shortened.add(steps[at].step_number)
        yield Part(form, tuple(steps), tokens, tokens, why=why, shortened=frozenset(shortened))


def _has_own_text(part: Part) -> bool:
    """Return whether a part shows text that is not a stored step's as it stands."""
    return part.form != "whole" or part.steps[0].step_number in ADDED_BY_A_POLICY


def _withheld(steps: Sequence[Step]) -> tuple[StepSummary, ...]:
    return (StepSummary(tuple(step.handle for step in steps), "(withheld from the record)"),)


def _key(part: Part) -> tuple[object, ...]:
    return part.text, part.why, *(step.step_number for step in part.steps)


def _part_text(about: Json) -> str:
    if "summaries" in about:
        return _text_of(_summaries(about), marked=about["marked"])
    return gap_marker(about["omitted"]) if "omitted" in about else ""


def _digests(texts: Iterable[str]) -> list[str]:
    """Return each digest that parts with these texts make, as it stands inside a JSON string."""
    runs = ("".join(f"{t}\n" for t in run) for is_text, run in groupby(texts, bool) if is_text)
    return [to_json(run)[1:-1] for run in runs]


def _stand_ins(lines: Sequence[Line]) -> str:
    """Return the text of a request's digest and excerpts."""
    texts = []
    for about in (json.loads(line.text) for line in _part_lines(lines) if line.text):
        if "summaries" in about:
            texts.append(_part_text(about))
        for kind, fields in filter(None, about.get("shown", ())):
            texts += filter(None, STEP_TYPES[kind](**fields).parts)
    return "\n".join(texts)


def _summaries(about: Json) -> tuple[StepSummary, ...]:
    return tuple(StepSummary(tuple(i), heading, tuple(ls)) for i, heading, ls in about["summaries"])


def _text_of(summaries: Sequence[StepSummary], *, marked: bool) -> str:
    return "\n".join(summary.text(marked=marked) for summary in summaries)


def _part_lines(lines: Sequence[Line]) -> Sequence[Line]:
    return lines[: lines.index(_MESSAGES)]


def _message_lines(lines: Sequence[Line]) -> Sequence[Line]:
    return lines[lines.index(_MESSAGES) + 1 : -1]


def _quoted(numbers: Sequence[int]) -> tuple[int, ...]:
    """Return the steps whose text a line may hold. A step that a policy added may quote any."""
    return tuple(sent.ANY_STEP if each in ADDED_BY_A_POLICY else each for each in numbers)

"""Items into steps, and out again. Each function works within one transaction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from memcli.integrations.openai_agents.items import KEY, Item, Placed, placed_in
from memcli.log.events import Update
from memcli.session.session import Session
from memcli.steps import ActionStep, MessageStep, Step, SystemPromptStep, TaskStep
from memcli.wire.responses import call_of, is_call, is_output, item_text, output_of


def add(session: Session, items: Sequence[Item]) -> None:
    # The revision rises with every commit, so positions do too, whichever process writes.
    revision = session.info().revision
    _Recorder(session).record([([revision, at], item) for at, item in enumerate(items)])


def pop(session: Session) -> Item | None:
    """Take back the newest item, and leave whatever else its step held."""
    holders = [step for step in session.state().conversation() if placed_in(step)]
    if not holders:
        return None
    step = max(holders, key=lambda each: placed_in(each)[-1][0])
    *rest, (_, item) = placed_in(step)
    if isinstance(step, ActionStep) and not _starts(step, item):
        session.update(Update(step.step_number, "working", "", extra={KEY: rest}))
    else:
        session.mark("hide", [step])
        _Recorder(session).record(rest)
    return item


def clear(session: Session) -> None:
    # A system prompt outlasts a reset, but the SDK expects nothing to be left.
    session.mark("hide", filter(placed_in, session.steps("system")))
    session.mark("reset")


class _Recorder:
    """Reasoning, remarks and unknown items go into the step of the call that they lead up to."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._steps: list[Step] = []
        self._lead: list[Placed] = []
        self._unanswered: dict[str, int] = {}
        self._batch = ""

    def record(self, placed: Sequence[Placed]) -> None:
        for each in placed:
            item = each[1]
            if is_call(item) or item.get("type") == "mcp_call":
                self._call(each)
            elif item.get("role") in ("user", "system", "developer"):
                self._say()
                kind = TaskStep if item["role"] == "user" else SystemPromptStep
                self._steps.append(kind(item_text(item), extra={KEY: [each]}))
            elif not (is_output(item) and self._answer(each)):
                self._lead.append(each)
        self._say()
        self._session.add(*self._steps)

    def _take_lead(self) -> list[Placed]:
        lead, self._lead = self._lead, []
        return lead

    def _say(self) -> None:
        if lead := self._take_lead():
            self._steps.append(MessageStep(_words(lead), extra={KEY: lead}))

    def _call(self, call: Placed) -> None:
        (position, item), lead = call, self._take_lead()
        if not self._unanswered:
            self._batch = ".".join(map(str, position))
        name, arguments, call_id = call_of(item["type"], item)
        step = ActionStep(
            name,
            arguments,
            thought=_words(lead) or None,
            batch=self._batch,
            call_id=call_id,
            extra={KEY: [*lead, call]},
        )
        if is_call(item):
            self._unanswered[str(call_id)] = len(self._steps)
        else:
            step = _outcome(step, item).apply(step)
        self._steps.append(step)

    def _answer(self, output: Placed) -> bool:
        """Give an output to its call, if any. After an approval, the call is stored already."""
        call_id = str(output[1]["call_id"])
        at = self._unanswered.pop(call_id, None)
        call = self._stored_call(call_id) if at is None else self._steps[at]
        if not isinstance(call, ActionStep):
            return False
        extra = {KEY: [*placed_in(call), *self._take_lead(), output]}
        news = replace(_outcome(call, output[1]), extra=extra)
        if at is None:
            self._session.update(news)
        else:
            self._steps[at] = news.apply(call)
        return True

    def _stored_call(self, call_id: str) -> Step | None:
        for step in reversed(self._session.state("call").conversation()):
            if isinstance(step, ActionStep) and step.call_id == call_id:
                return step if step.state == "working" and placed_in(step) else None
        return None


def _starts(step: ActionStep, item: Item) -> bool:
    """Whether the item is the step's call, rather than something that came after it."""
    return is_call(item) or (item.get("type") == "mcp_call" and item.get("id") == step.call_id)


def _outcome(call: Step, item: Item) -> Update:
    result = output_of(item["type"], item)
    return Update(call.step_number, result.state, result.output, result.error)


def _words(placed: Sequence[Placed]) -> str:
    return "\n".join(filter(None, (item_text(item) for _, item in placed)))

"""Recognising the steps that earlier releases made from LangChain's messages."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from memcli.integrations.adapter import shared_fields
from memcli.integrations.langchain.messages import MESSAGE, StepAdapter, to_dict, unpack
from memcli.log.matching import hashes_of
from memcli.messages.read import Adapt, MessageGroup, hash_of
from memcli.steps import ActionStep, MessageStep, Outgoing, Step, TaskStep, batches


class OldSteps:
    """The steps of one session that an earlier release stored.

    Some are worded otherwise than today: with their reasoning, or with `[image]` for an image.
    A message must get the same words again, or it would be recorded a second time.
    """

    def __init__(self) -> None:
        self._batches: set[str] = set()
        self._steps: dict[tuple[str, str | None], Step] = {}
        """Each step, by the hash of its message and the id of its call."""

    def owns(self, step: Step) -> bool:
        """Return whether the middleware made a step. Of a batch, it marked only the first call."""
        batch = getattr(step, "batch", None)
        if batch and MESSAGE in step.extras:
            self._batches.add(batch)
        return MESSAGE in step.extras or batch in self._batches

    def find_in(self, steps: Iterable[Step]) -> None:
        """Remember the old ones among these steps. They do not note which step they follow."""
        for batch in batches(step for step in steps if "after" not in hashes_of(step)):
            if message := unpack(batch[0]):
                key = hash_of(to_dict(message))
                self._steps |= {(key, getattr(step, "call_id", None)): step for step in batch}

    def keeping_words(self, adapt: StepAdapter) -> Adapt:
        """Return an adapter that gives old steps their old words: `adapt`, if there are none."""

        def reword(step: Step, group: MessageGroup) -> Step:
            key = hash_of(to_dict(adapt.messages[group.messages[0].index or 0]))
            old = self._steps.get((key, getattr(step, "call_id", None)))
            step = adapt(step, group)
            return _worded_as(step, old) if old else step

        return reword if self._steps else adapt


def _worded_as(step: Step, old: Step) -> Step:
    if isinstance(step, Outgoing) and isinstance(old, ActionStep):
        # Its message stays as it was stored, since that is what it is known by.
        kept = {key: each for key, each in old.extras.items() if key == MESSAGE}
        shared = shared_fields(step)
        shared |= {"thought": old.thought, "extra": step.extras | kept}
        return ActionStep(old.tool_name, old.tool_args, observation=step.response, **shared)
    unsaid = {"images", "files"} - old.extras.keys()
    extra = {key: each for key, each in step.extras.items() if key not in unsaid}
    if isinstance(step, TaskStep):
        return replace(step, task=old.text, extra=extra)
    return replace(step, content=old.text, extra=extra) if isinstance(step, MessageStep) else step

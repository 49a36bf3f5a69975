"""One conversation of a Pydantic AI agent, in one session."""

from __future__ import annotations

from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage, ModelResponse, NativeToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext

from memcli.integrations._adapter import Setup, record_failure
from memcli.integrations.pydantic_ai.messages import FRAMEWORK, History
from memcli.log.matching import FIT
from memcli.memory import Memory, session_of
from memcli.session.conversation import Conversation
from memcli.steps import MessageStep, Step, TaskStep
from memcli.wire.replies import Reply
from memcli.wire.turns import Turn

_RECENT = 200
"""How many steps back a running call is looked for."""


class Recorder:
    def __init__(self, memory: Memory, setup: Setup) -> None:
        self._memory, self._setup, self._session = memory, setup, session_of(memory)
        self._conversation = Conversation(self._session)

    def request(self, context: ModelRequestContext) -> list[ModelMessage]:
        """Record a request's messages, and return those to send."""
        history, parameters = History(context.messages), context.model_request_parameters
        system = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        if self._setup.budget is None:
            self._conversation.follow(history.bodies, system=system, adapt=_adapt)
            return context.messages
        tools = [
            {"name": t.name, "description": t.description, "parameters": t.parameters_json_schema}
            for t in parameters.declared_tool_defs.values()
        ]
        budget, policy = self._setup.budget, self._setup.policy
        sent = self._conversation.fit(
            history.bodies, budget, policy, system=system, tools=tools, adapt=_adapt
        )
        return history.to_send(sent)

    def reply(self, response: ModelResponse) -> None:
        usage = response.usage
        counts = {
            "input_tokens": usage.input_tokens,
            "cached_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "cache_write_1h_tokens": usage.cache_write_1h_tokens,
            "output_tokens": usage.output_tokens,
            "reasoning_tokens": usage.output_reasoning_tokens,
        }
        reply = Reply(
            History([response]).bodies,
            response.model_name,
            counts if usage.input_tokens else None,
            response.provider_response_id,
            is_one_prompt=not any(isinstance(p, NativeToolCallPart) for p in response.parts),
        )
        self._conversation.record_reply(reply, _adapt)

    def failed(self, call_id: str, error: BaseException) -> None:
        for handle in self._running(call_id):
            record_failure(self._memory, handle, error)

    def finish(self, unsent: Sequence[ModelMessage], is_answered: bool) -> None:
        """A run can end on calls, such as that of an output tool, whose results no request has."""
        for part in (part for message in unsent for part in message.parts):
            if isinstance(part, ToolReturnPart):
                text = part.model_response_str(wrap_if_error=False)
                response, error = (text, None) if part.outcome == "success" else (None, text)
                for handle in self._running(part.tool_call_id):
                    self._memory.update(handle, response=response, error=error)
        for task in self._session.state("task").conversation() if is_answered else ():
            if (
                isinstance(task, TaskStep)
                and task.state == "submitted"
                and FIT in (task.extra or ())
            ):
                self._memory.update(task.handle, state="completed")

    def _running(self, call_id: str) -> list[str]:
        calls = self._session.working_calls(_RECENT)
        return [call.handle for call in calls if call.call_id == call_id][-1:]


def _adapt(step: Step, turn: Turn) -> Step:
    if isinstance(step, TaskStep) and step.peer == FRAMEWORK:
        return MessageStep(step.text, FRAMEWORK)
    return step

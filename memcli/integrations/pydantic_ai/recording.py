"""One conversation of a Pydantic AI agent, in one session."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from pydantic_ai.messages import ModelMessage, ModelResponse, NativeToolCallPart, ToolReturnPart
from pydantic_ai.models import ModelRequestContext

from memcli.integrations._adapter import record_result
from memcli.integrations._recorder import BaseRecorder
from memcli.integrations.pydantic_ai.messages import FRAMEWORK, History
from memcli.messages.read import Reply, Turn
from memcli.steps import MessageStep, Outgoing, Step, TaskStep


class Recorder(BaseRecorder):
    def request(self, context: ModelRequestContext) -> list[ModelMessage]:
        """Record a request's messages, and return those to send."""
        history, parameters = History(context.messages), context.model_request_parameters
        system = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        tools = [
            {"name": t.name, "description": t.description, "parameters": t.parameters_json_schema}
            for t in parameters.declared_tool_defs.values()
        ]
        sent = self.fit(history.bodies, system, tools, _adapt)
        return context.messages if sent is None else history.to_send(sent)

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
        self.conversation.record_reply(reply, _adapt)

    def finish(self, unsent: Sequence[ModelMessage], is_answered: bool) -> None:
        """A run can end on calls, such as that of an output tool, whose results no request has."""
        for part in (part for message in unsent for part in message.parts):
            if isinstance(part, ToolReturnPart):
                self.end_call(part.tool_call_id, partial(self._end_if_running, part))
        if is_answered:
            self.conversation.complete()

    def _end_if_running(self, result: ToolReturnPart, call: Outgoing) -> None:
        if call.state == "working":
            field = "response" if result.outcome == "success" else "error"
            text = result.model_response_str(wrap_if_error=False)
            state = "completed" if result.outcome == "success" else "failed"
            record_result(self.memory, call.handle, state=state, **{field: text})


def _adapt(step: Step, turn: Turn) -> Step:
    if isinstance(step, TaskStep) and step.peer == FRAMEWORK:
        return MessageStep(step.text, FRAMEWORK)
    return step

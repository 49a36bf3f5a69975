"""One session, as the conversation of a LangChain agent."""

from __future__ import annotations

import uuid
from collections.abc import Sequence
from typing import Any, cast

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import TAG_NOSTREAM
from langgraph.prebuilt.tool_node import ToolCallRequest

from memcli.integrations._adapter import Setup
from memcli.integrations._recorder import BaseRecorder
from memcli.integrations.langchain import stored
from memcli.integrations.langchain.messages import from_dict, reply_of, to_dict
from memcli.integrations.langchain.steps import Adapter, agent_behind, earlier_steps
from memcli.memory import Memory
from memcli.messages.content import text_of
from memcli.messages.read import Reply
from memcli.steps import Step


class Recorder(BaseRecorder):
    def __init__(self, memory: Memory, setup: Setup) -> None:
        super().__init__(memory, setup, self._owns)
        self._batches: set[str] = set()
        self._earlier = earlier_steps(self.conversation.steps())
        self._awaits_reply = False
        self._agents: dict[str, str | None] = {}
        self._carried: list[AnyMessage] = []
        self._held: set[str | None] = set()

    def request(self, request: ModelRequest[Any], carries_on: bool) -> ModelRequest[Any]:
        """Record a request, and return the one to send."""
        for tool in request.tools:
            if isinstance(tool, BaseTool) and tool.name not in self._agents:
                self._agents[tool.name] = agent_behind(tool)
        own = request.state.get("messages") or request.messages
        messages = _joined(self._carry(own) if carries_on else [], request.messages)
        added = _injected(request.messages, own)
        injected = {at for at, message in enumerate(messages) if id(message) in added}
        adapt = Adapter(messages, self._agents, self._earlier, injected)
        system = request.system_message.content if request.system_message else None
        tools = (t if isinstance(t, dict) else convert_to_openai_tool(t) for t in request.tools)
        self._awaits_reply = False
        if (sent := self.fit(list(map(to_dict, messages)), system, tools, adapt)) is None:
            return request
        fitted = []
        for at, body in sent:
            source = None if at is None else messages[at]
            fitted.append(cast(AnyMessage, source) if body is None else from_dict(body, source))
        return request.override(messages=fitted)

    def reply(self, response: ModelResponse[Any], is_private: bool) -> None:
        """Of a private reply only the counts are recorded, until the agent's state has it."""
        # A structured answer comes with the result of its call, which ends the task.
        is_final = response.structured_response is not None
        if not (said := cast(list[AnyMessage], response.result[: None if is_final else 1])):
            return
        self._awaits_reply, reply = is_private, reply_of(said)
        self._record(reply._replace(messages=[]) if is_private else reply, said)
        if is_private and (is_final or "tool_calls" not in reply.messages[0]):
            self.conversation.complete()

    def start(self, request: ToolCallRequest) -> str:
        """Record a call that is about to run, if need be, and return a name for it."""
        if self._awaits_reply:  # Calls that run together all bring it, and it is recorded once.
            said = [each for each in request.state["messages"] if each.type == "ai"][-1:]
            self._record(Reply(list(map(to_dict, said))), said)
        call_id = request.tool_call["id"]
        call = self.session.backlog.read(lambda: self.conversation.call(call_id), None)
        return call.handle if call else uuid.uuid4().hex[:12]

    def result(self, message: ToolMessage, tool: BaseTool | None) -> None:
        """A private result is left to the next request, which has it as the model will see it."""
        failed, is_private = message.status == "error", TAG_NOSTREAM in ((tool and tool.tags) or ())
        is_final = tool is not None and tool.return_direct
        if not is_private:
            extra = {stored.RESULT: stored.pack(message)}
            self.returned(message.tool_call_id, text_of(message.content), failed, extra)
        elif is_final:  # No request will follow.
            self.returned(message.tool_call_id, "", failed)
        if is_final and not failed:
            self.conversation.complete()

    def _record(self, reply: Reply, said: list[AnyMessage]) -> None:
        self.conversation.record_reply(reply, Adapter(said, self._agents, self._earlier))

    def _carry(self, own: Sequence[AnyMessage]) -> list[AnyMessage]:
        """What goes before the agent's messages. It stays the same while they go on."""
        held = {message.id for message in own} - {None}
        if held.isdisjoint(self._held) or not self.conversation.steps():  # Or it was erased.
            self._carried = stored.before(list(stored.to_messages(self.conversation.steps())), own)
        self._held = held
        return self._carried

    def _owns(self, step: Step) -> bool:
        """Earlier releases marked only the first call of a batch."""
        extra, batch = step.extra or {}, getattr(step, "batch", None)
        if batch and stored.MESSAGE in extra:
            self._batches.add(batch)
        return stored.MESSAGE in extra or batch in self._batches


def _joined(carried: list[AnyMessage], given: list[AnyMessage]) -> list[AnyMessage]:
    """Providers want system messages at the start."""
    start = next((at for at, each in enumerate(given) if each.type != "system"), len(given))
    return [*given[:start], *carried, *given[start:]]


def _injected(sent: Sequence[AnyMessage], own: Sequence[AnyMessage]) -> set[int]:
    """The `id()` of each message that middleware added. One may also replace the user's."""
    asked = next((each.id for each in reversed(own) if each.type == "human"), None)
    if all(each.id != asked for each in sent):
        return set()
    kept = {each.id for each in own}
    return {id(each) for each in sent if each.type == "human" and each.id not in kept}

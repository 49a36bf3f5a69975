"""One session, as the conversation of a LangChain agent."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, cast

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from memcli.errors import NotFoundError
from memcli.integrations._adapter import Setup, record_failure
from memcli.integrations.langchain import stored
from memcli.integrations.langchain.messages import from_dict, reply_of, to_dict
from memcli.integrations.langchain.steps import Adapter, agent_behind, earlier_steps
from memcli.integrations.tools import MemoryTools
from memcli.log.fold import LogState
from memcli.log.matching import FIT, prints_of
from memcli.memory import Memory, session_of
from memcli.session.conversation import Conversation
from memcli.session.recording import complete
from memcli.steps import Outgoing, Step, TaskStep
from memcli.wire.content import text_of


class Recorder:
    """What it knows is read from the log, so another can carry on where it stopped."""

    def __init__(self, memory: Memory, setup: Setup) -> None:
        self.memory, self.tools = memory, MemoryTools(memory, setup.budget)
        self._session, self._setup = session_of(memory), setup
        self._cursor = self._session.follow(LogState)
        self._batches: set[str] = set()
        self._conversation = Conversation(self._session, self._owns)
        self._earlier = earlier_steps(self._steps())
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
        bodies = list(map(to_dict, messages))
        system = request.system_message.content if request.system_message else None
        budget, policy = self._setup.budget, self._setup.policy
        if budget is None:
            self._conversation.follow(bodies, system=system, adapt=adapt)
            return request
        tools = [t if isinstance(t, dict) else convert_to_openai_tool(t) for t in request.tools]
        fitted = []
        for at, body in self._conversation.fit(
            bodies, budget, policy, system=system, tools=tools, adapt=adapt
        ):
            source = None if at is None else messages[at]
            fitted.append(cast(AnyMessage, source) if body is None else from_dict(body, source))
        return request.override(messages=fitted)

    def reply(self, response: ModelResponse[Any]) -> None:
        # A structured answer comes with the result of its call, which ends the task.
        is_final = response.structured_response is not None
        if said := cast(list[AnyMessage], response.result if is_final else response.result[:1]):
            adapt = Adapter(said, self._agents, self._earlier)
            self._conversation.record_reply(reply_of(said), adapt)

    def call(self, call_id: str | None) -> Outgoing | None:
        """The call with this id whose result no model has been sent. Ids may recur."""
        with self._cursor.caught_up() as state:
            for step in reversed(state.steps.values()):
                if isinstance(step, Outgoing) and step.call_id == call_id and self._owns(step):
                    return None if "answer" in prints_of(step) else step
        return None

    def result(self, message: ToolMessage, is_final: bool) -> None:
        text, failed = text_of(message.content), message.status == "error"
        news: dict[str, Any] = {"state": "failed", "error": text} if failed else {"response": text}
        with suppress(NotFoundError):  # The user may have had the call forgotten.
            if call := self.call(message.tool_call_id):
                self.memory.update(call.handle, **news, extra={stored.RESULT: stored.pack(message)})
        if is_final and not failed:
            asked = (step for step in self._steps() if isinstance(step, TaskStep))
            complete(self._session, [t.step_number for t in asked if t.state == "submitted"])

    def failure(self, call_id: str | None, error: BaseException) -> None:
        with suppress(NotFoundError):
            if call := self.call(call_id):
                record_failure(self.memory, call.handle, error)

    def _carry(self, own: Sequence[AnyMessage]) -> list[AnyMessage]:
        """What goes before the agent's messages. It stays the same while they go on."""
        held = {message.id for message in own} - {None}
        if held.isdisjoint(self._held):
            self._carried = stored.before(list(stored.to_messages(self._steps())), own)
        self._held = held
        return self._carried

    def _steps(self) -> list[Step]:
        with self._cursor.caught_up() as state:
            return list(filter(self._owns, state.conversation()))

    def _owns(self, step: Step) -> bool:
        """Earlier releases marked only the first call of a batch."""
        extra, batch = step.extra or {}, getattr(step, "batch", None)
        if batch and stored.MESSAGE in extra:
            self._batches.add(batch)
        return FIT in extra or stored.MESSAGE in extra or batch in self._batches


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

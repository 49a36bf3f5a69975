"""`MemoryMiddleware`: recording each LangChain run in its session, and fitting its requests."""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary, WeakValueDictionary

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import AnyMessage, ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import get_runtime
from langgraph.types import Command

from memcli.context.policies import PolicySpec
from memcli.errors import InvalidError
from memcli.integrations.adapter import KEPT, MemoryOrPath, Recorder, Sessions, Setup, set_up
from memcli.integrations.langchain import messages
from memcli.integrations.langchain.messages import (
    Adapter,
    agent_behind,
    earlier_steps,
    from_dict,
    reply_of,
    to_dict,
)
from memcli.integrations.tools import MemoryTools, ScopedTools
from memcli.memory import Memory, session_of
from memcli.messages.content import text_of
from memcli.messages.read import ModelReply
from memcli.session.scopes import ConversationScope
from memcli.steps import Step


class ThreadRecorder(Recorder):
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
            self._record(ModelReply(list(map(to_dict, said))), said)
        call_id = request.tool_call["id"]
        call = self.session.backlog.read(lambda: self.conversation.call(call_id), None)
        return call.handle if call else uuid.uuid4().hex[:12]

    def result(self, message: ToolMessage, tool: BaseTool | None) -> None:
        """A private result is left to the next request, which has it as the model will see it."""
        failed, is_private = message.status == "error", TAG_NOSTREAM in ((tool and tool.tags) or ())
        is_final = tool is not None and tool.return_direct
        if not is_private:
            extra = {messages.RESULT: messages.pack(message)}
            self.returned(message.tool_call_id, text_of(message.content), failed, extra)
        elif is_final:  # No request will follow.
            self.returned(message.tool_call_id, "", failed)
        if is_final and not failed:
            self.conversation.complete()

    def _record(self, reply: ModelReply, said: list[AnyMessage]) -> None:
        self.conversation.record_reply(reply, Adapter(said, self._agents, self._earlier))

    def _carry(self, own: Sequence[AnyMessage]) -> list[AnyMessage]:
        """What goes before the agent's messages. It stays the same while they go on."""
        held = {message.id for message in own} - {None}
        if held.isdisjoint(self._held) or not self.conversation.steps():  # Or it was erased.
            self._carried = messages.before(
                list(messages.to_messages(self.conversation.steps())), own
            )
        self._held = held
        return self._carried

    def _owns(self, step: Step) -> bool:
        """Earlier releases marked only the first call of a batch."""
        extra, batch = step.extras, getattr(step, "batch", None)
        if batch and messages.MESSAGE in extra:
            self._batches.add(batch)
        return messages.MESSAGE in extra or batch in self._batches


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


@dataclass(eq=False)
class GraphRun:
    """One invocation of an agent."""

    recorder: ThreadRecorder
    is_isolated: bool
    """Whether its session may hold the conversations of others, which it must not reach."""
    scope: ConversationScope = field(default_factory=ConversationScope)


class _Call(NamedTuple):
    """A tool call that is running."""

    root: object
    """The address of the session that its middleware was given."""
    run: GraphRun
    name: str


_calls: ContextVar[tuple[_Call, ...]] = ContextVar("memcli_calls", default=())
_lock = threading.Lock()
_in_use: WeakValueDictionary[object, GraphRun] = WeakValueDictionary()
"""The run without a thread that is using each session, by the session's address."""


class Threads:
    """Each thread has a session, and so has each agent that runs inside a tool call.

    Runs without a thread take turns in the session that was given. One that finds another run
    there gets a session of its own.
    """

    def __init__(self, setup: Setup, resume: bool) -> None:
        self._root, self._budget, self._resume = session_of(setup.memory), setup.budget, resume
        self._sessions = sessions = Sessions(setup.memory, "langchain thread")
        self._recorder = lru_cache(KEPT)(lambda name: ThreadRecorder(sessions.open(name), setup))
        self._runs: WeakKeyDictionary[Any, dict[object, GraphRun]] = WeakKeyDictionary()

    def current(self, *, for_request: bool = False) -> GraphRun:
        """The caller's run. Its session is looked up each time, since it may have been erased."""
        thread, caller = ensure_config()["configurable"].get("thread_id"), self._caller()
        parent = caller.run.recorder.session.name if caller else None
        if caller and parent:  # No thread's id has a slash once it is escaped.
            name = self._sessions.claim(parent, f"calls/{caller.name}", parent)
        elif thread is not None:
            return GraphRun(self._recorder(self._sessions.of_thread(thread)), is_isolated=False)
        else:
            name = self._sessions.without_thread()
        runs, key = self._runs_here()
        if (run := runs.get(key)) is None:
            recorder = self._recorder(name)
            is_isolated = not (self._resume and recorder.session.is_named)
            run = runs.setdefault(key, GraphRun(recorder, is_isolated))
        if for_request and not self._resume and not _take(run):
            own = self._sessions.claim(name, f"runs/{uuid.uuid4().hex[:12]}", parent)
            run.recorder = self._recorder(own)
            _take(run)
        return run

    def tools(self) -> ScopedTools:
        """The memory tools of the run whose call this is."""
        call = self._caller()
        run = call.run if call else self.current()
        session = run.recorder.session

        def reach() -> set[int] | None:
            return run.scope.reach(session.info().id) if run.is_isolated else None

        return ScopedTools(run.recorder.memory, self._budget, reach)

    @contextmanager
    def running(self, run: GraphRun, call: str) -> Iterator[None]:
        """Run a tool. An agent within it must not take the caller's conversation for its own."""
        token = _calls.set((*_calls.get(), _Call(self._root.address, run, call)))
        # What a tool adds to the given session belongs to no conversation there but its run's.
        scope = run.scope if run.recorder.session is self._root else ConversationScope(newest=-1)
        try:
            with self._root.scopes.entering(scope):
                yield
        finally:
            _calls.reset(token)

    def _caller(self) -> _Call | None:
        return next((c for c in reversed(_calls.get()) if c.root == self._root.address), None)

    def _runs_here(self) -> tuple[dict[object, GraphRun], object]:
        """The runs of this invocation of a graph, and the key of the caller's among them.

        LangGraph makes a stream writer and a control for each invocation. Subgraphs share those,
        and differ by their namespace.
        """
        try:
            runtime = get_runtime()
        except RuntimeError:  # A memory tool was invoked outside any graph.
            return {}, None
        namespace = ensure_config()["configurable"].get("checkpoint_ns", "").rpartition("|")[0]
        with _lock:
            return self._runs.setdefault(runtime.stream_writer, {}), (runtime.control, namespace)


def _take(run: GraphRun) -> bool:
    """Reserve the run's session for it, unless another run has."""
    with _lock:
        return _in_use.setdefault(run.recorder.session.address, run) is run


def release(run: GraphRun) -> None:
    """Leave the run's session to the next. A run that ends unseen does so when it is collected."""
    with _lock:
        if _in_use.get(address := run.recorder.session.address) is run:
            del _in_use[address]


def has_checkpointer() -> bool:
    # `ExecutionInfo.thread_id` is documented to tell this, but is set without one too.
    return bool(ensure_config()["configurable"].get("__pregel_checkpointer"))


_ToolResult = ToolMessage | Command[Any]


class MemoryMiddleware(AgentMiddleware[Any, Any]):
    """Records an agent in `memory`, which may be a path. Each thread has a session of its own.

    Without a `budget`, requests pass untouched. With one, their messages are shortened to fit it.
    `tools` says whether the memory tools are offered; by default they are under a budget. With
    `resume`, an agent that has no checkpointer carries on from the stored conversation.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
        tools: bool | None = None,
        *,
        resume: bool = False,
    ) -> None:
        if resume and budget is None:
            raise InvalidError("resume=True needs a budget, since the conversation keeps growing.")
        setup = set_up(memory, budget, policy)
        self.memory, self._threads, self._resume = setup.memory, Threads(setup, resume), resume
        offered = MemoryTools(self.memory).schemas() if setup.offers_tools(tools) else []
        self.tools = [self._tool(**schema["function"]) for schema in offered]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        run = self._threads.current(for_request=True)
        with _ending_on_failure(run):
            response = handler(self._prepare(run, request))
        _record_reply(run, response, _is_private())
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        run = await asyncio.to_thread(self._threads.current, for_request=True)
        with _ending_on_failure(run):
            response = await handler(await asyncio.to_thread(self._prepare, run, request))
        await asyncio.to_thread(_record_reply, run, response, _is_private())
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        run, call = self._find(request)
        with _recording_failure(run, request), self._threads.running(run, call):
            result = handler(request)
        _record_result(run, request, result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        run, call = await asyncio.to_thread(self._find, request)
        with _recording_failure(run, request), self._threads.running(run, call):
            result = await handler(request)
        await asyncio.to_thread(_record_result, run, request, result)
        return result

    def _prepare(self, run: GraphRun, request: ModelRequest[Any]) -> ModelRequest[Any]:
        scopes, is_first = run.recorder.session.scopes, not run.scope.ending
        has_history = self._resume or any(each.type == "ai" for each in request.messages)
        if run.is_isolated and is_first and not has_history:
            run.recorder.conversation.start_afresh()
        with scopes.entering(run.scope):
            fitted = run.recorder.request(request, self._resume and not has_checkpointer())
            run.scope = scopes.current() or run.scope
        return fitted

    def _find(self, request: ToolCallRequest) -> tuple[GraphRun, str]:
        run = self._threads.current()
        with run.recorder.session.scopes.entering(run.scope):
            return run, run.recorder.start(request)

    def _tool(self, name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            return self._threads.tools().call(name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)


def _is_private() -> bool:
    """Whether middleware around this one keeps the reply out of streams, so as to redact it first.

    `PIIMiddleware` does, by a tag on the callbacks. A tag on the whole run is in its config too.
    """
    config = ensure_config()
    tags = getattr(config.get("callbacks"), "inheritable_tags", ())
    return TAG_NOSTREAM in tags and TAG_NOSTREAM not in config["tags"]


@contextmanager
def _ending_on_failure(run: GraphRun) -> Iterator[None]:
    try:
        yield
    except BaseException:
        release(run)
        raise


@contextmanager
def _recording_failure(run: GraphRun, request: ToolCallRequest) -> Iterator[None]:
    with _ending_on_failure(run):
        try:
            yield
        except GraphBubbleUp:
            raise  # An interrupt: the call goes on when the graph does.
        except BaseException as error:
            run.recorder.raised(request.tool_call["id"], error)
            raise


def _record_reply(run: GraphRun, response: ModelResponse[Any], is_private: bool) -> None:
    with run.recorder.session.scopes.entering(run.scope):
        run.recorder.reply(response, is_private)
    if not getattr(response.result and response.result[-1], "tool_calls", None):
        release(run)


def _record_result(run: GraphRun, request: ToolCallRequest, result: object) -> None:
    """A tool's message may be inside a command."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        result = result.update.get("messages")
    for each in result if isinstance(result, list) else [result]:
        if isinstance(each, ToolMessage):
            run.recorder.result(each, request.tool)
    if request.tool and request.tool.return_direct:
        release(run)

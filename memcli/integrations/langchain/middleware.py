"""`MemoryMiddleware`: recording each LangChain run in its session, and fitting its requests."""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache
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
from memcli.integrations.adapter import (
    LOADED_SESSIONS,
    AgentRun,
    MemoryOrPath,
    Recorder,
    Setup,
    ThreadSessions,
    set_up,
)
from memcli.integrations.langchain.messages import (
    RESULT,
    StepAdapter,
    agent_behind,
    from_dict,
    messages_before,
    pack,
    reply_of,
    to_dict,
    to_messages,
)
from memcli.integrations.langchain.upgrade import OldSteps
from memcli.integrations.tools import MemoryTools, ScopedTools
from memcli.memory import Memory, session_of
from memcli.messages.content import text_of
from memcli.messages.read import ModelReply
from memcli.session.fit import Conversation
from memcli.session.scopes import ConversationScope

_calls: ContextVar[tuple[_Call, ...]] = ContextVar("memcli_calls", default=())
_lock = threading.Lock()
_in_use: WeakValueDictionary[object, GraphRun] = WeakValueDictionary()
"""The run without a thread that is using each session, by the session's address."""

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
        self.memory, self._runs, self._resume = setup.memory, GraphRuns(setup, resume), resume
        offered = MemoryTools(self.memory, budget).schemas() if setup.offers_tools(tools) else []
        self.tools = [self._tool(**schema["function"]) for schema in offered]

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        run = self._runs.current(for_request=True)
        with _ending_on_failure(run):
            response = handler(self._prepare(run, request))
        _record_reply(run, response, _is_private())
        return response

    async def awrap_model_call(
        self,
        request: ModelRequest[Any],
        handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
    ) -> ModelResponse[Any]:
        run = await asyncio.to_thread(self._runs.current, for_request=True)
        with _ending_on_failure(run):
            response = await handler(await asyncio.to_thread(self._prepare, run, request))
        await asyncio.to_thread(_record_reply, run, response, _is_private())
        return response

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], _ToolResult]
    ) -> _ToolResult:
        run, call = self._start_call(request)
        with _recording_failure(run, request), self._runs.running(run, call):
            result = handler(request)
        _record_result(run, request, result)
        return result

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[_ToolResult]]
    ) -> _ToolResult:
        run, call = await asyncio.to_thread(self._start_call, request)
        with _recording_failure(run, request), self._runs.running(run, call):
            result = await handler(request)
        await asyncio.to_thread(_record_result, run, request, result)
        return result

    def _prepare(self, run: GraphRun, request: ModelRequest[Any]) -> ModelRequest[Any]:
        is_first = not run.scope.ending
        has_history = self._resume or any(each.type == "ai" for each in request.messages)
        if run.is_isolated and is_first and not has_history:
            run.recorder.conversation.start_afresh()
        with run.requesting():
            return run.recorder.request(request, self._resume and not _has_checkpointer())

    def _start_call(self, request: ToolCallRequest) -> tuple[GraphRun, str]:
        run = self._runs.current()
        with run.entering():
            return run, run.recorder.start(request)

    def _tool(self, name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            return self._runs.tools().call(name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)


def _has_checkpointer() -> bool:
    # `ExecutionInfo.thread_id` is documented to tell this, but is set without one too.
    return bool(ensure_config()["configurable"].get("__pregel_checkpointer"))


def _is_private() -> bool:
    """Return whether outer middleware keeps the reply out of streams, to redact it first.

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
        _release(run)
        raise


@contextmanager
def _recording_failure(run: GraphRun, request: ToolCallRequest) -> Iterator[None]:
    with _ending_on_failure(run):
        try:
            yield
        except GraphBubbleUp:
            raise  # An interrupt: the call goes on when the graph does.
        except BaseException as error:
            run.recorder.record_error(request.tool_call["id"], error)
            raise


def _record_reply(run: GraphRun, response: ModelResponse[Any], is_private: bool) -> None:
    with run.entering():
        run.recorder.reply(response, is_private)
    if not getattr(response.result and response.result[-1], "tool_calls", None):
        _release(run)


def _record_result(run: GraphRun, request: ToolCallRequest, result: object) -> None:
    """Record the message that a tool returned, which may be inside a `Command`."""
    if isinstance(result, Command) and isinstance(result.update, dict):
        result = result.update.get("messages")
    for each in result if isinstance(result, list) else [result]:
        if isinstance(each, ToolMessage):
            run.recorder.result(each, request.tool)
    if request.tool and request.tool.return_direct:
        _release(run)


class ThreadRecorder(Recorder):
    """Records the requests, replies and tool calls of one thread."""

    def __init__(self, memory: Memory, setup: Setup) -> None:
        super().__init__(memory, setup)
        self._old = OldSteps()
        self._old.find_in(self.conversation.steps())
        self._awaits_reply = False
        self._agents: dict[str, str | None] = {}
        self._carried: list[AnyMessage] = []
        self._last_ids: set[str | None] = set()

    @cached_property
    def conversation(self) -> Conversation:
        return Conversation(self.session, self._old.owns)

    def request(self, request: ModelRequest[Any], resumes: bool) -> ModelRequest[Any]:
        """Record a request, and return the one to send."""
        for tool in request.tools:
            if isinstance(tool, BaseTool) and tool.name not in self._agents:
                self._agents[tool.name] = agent_behind(tool)
        own = request.state.get("messages") or request.messages
        messages = _joined(self._carried_messages(own) if resumes else [], request.messages)
        added = _injected(request.messages, own)
        injected = {at for at, message in enumerate(messages) if id(message) in added}
        adapt = self._old.keeping_words(StepAdapter(messages, self._agents, injected))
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
        """Record a reply. Of a private one, record only the counts until the state has it."""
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
        """Record a tool's result. A private one waits for the next request, which redacts it."""
        failed, is_private = message.status == "error", TAG_NOSTREAM in ((tool and tool.tags) or ())
        is_final = tool is not None and tool.return_direct
        if not is_private:
            extra = {RESULT: pack(message)}
            self.record_return(message.tool_call_id, text_of(message.content), failed, extra)
        elif is_final:  # No request will follow.
            self.record_return(message.tool_call_id, "", failed)
        if is_final and not failed:
            self.conversation.complete()

    def _record(self, reply: ModelReply, said: list[AnyMessage]) -> None:
        self.conversation.record_reply(
            reply, self._old.keeping_words(StepAdapter(said, self._agents))
        )

    def _carried_messages(self, own: Sequence[AnyMessage]) -> list[AnyMessage]:
        """Return the stored messages to send before the agent's own. They last for its run."""
        ids = {message.id for message in own} - {None}
        if ids.isdisjoint(self._last_ids) or not self.conversation.steps():  # Or it was erased.
            self._carried = messages_before(list(to_messages(self.conversation.steps())), own)
        self._last_ids = ids
        return self._carried


def _joined(carried: list[AnyMessage], given: list[AnyMessage]) -> list[AnyMessage]:
    """Put the carried messages after the system messages, which providers want at the start."""
    start = next((at for at, each in enumerate(given) if each.type != "system"), len(given))
    return [*given[:start], *carried, *given[start:]]


def _injected(sent: Sequence[AnyMessage], own: Sequence[AnyMessage]) -> set[int]:
    """Return the `id()` of each message that middleware added, unless it replaced the user's."""
    asked = next((each.id for each in reversed(own) if each.type == "human"), None)
    if all(each.id != asked for each in sent):
        return set()
    kept = {each.id for each in own}
    return {id(each) for each in sent if each.type == "human" and each.id not in kept}


GraphRun = AgentRun[ThreadRecorder]
"""One invocation of an agent."""


class GraphRuns:
    """Finds the run that a call belongs to, and its session.

    Each thread has a session, and so has each agent that runs inside a tool call. Runs without a
    thread take turns in the session that was given. One that finds another run there gets a session
    of its own.
    """

    def __init__(self, setup: Setup, resume: bool) -> None:
        self._root, self._budget, self._resume = session_of(setup.memory), setup.budget, resume
        self._sessions = sessions = ThreadSessions(setup.memory, "langchain thread")
        self._recorder = lru_cache(LOADED_SESSIONS)(
            lambda name: ThreadRecorder(sessions.open(name), setup)
        )
        self._by_invocation: WeakKeyDictionary[Any, dict[object, GraphRun]] = WeakKeyDictionary()

    def current(self, *, for_request: bool = False) -> GraphRun:
        """Return the caller's run. Its session is looked up each time, as it may be erased."""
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
        if for_request and not self._resume and not _reserve(run):
            own = self._sessions.claim(name, f"runs/{uuid.uuid4().hex[:12]}", parent)
            run.recorder = self._recorder(own)
            _reserve(run)
        return run

    def tools(self) -> ScopedTools:
        """Return the memory tools of the caller's run."""
        call = self._caller()
        run = call.run if call else self.current()
        return ScopedTools(run.recorder.memory, self._budget, run.reach)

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
        """Return the runs of this invocation of a graph, and the key of the caller's run.

        LangGraph makes a stream writer and a control for each invocation. Subgraphs share those,
        and differ by their namespace.
        """
        try:
            runtime = get_runtime()
        except RuntimeError:  # A memory tool was invoked outside any graph.
            return {}, None
        namespace = ensure_config()["configurable"].get("checkpoint_ns", "").rpartition("|")[0]
        with _lock:
            return self._by_invocation.setdefault(runtime.stream_writer, {}), (
                runtime.control,
                namespace,
            )


class _Call(NamedTuple):
    """A tool call that is running."""

    root: object
    """The address of the session that its middleware was given."""
    run: GraphRun
    name: str


def _reserve(run: GraphRun) -> bool:
    """Reserve the run's session for it, and return False if another run has it."""
    with _lock:
        return _in_use.setdefault(run.recorder.session.address, run) is run


def _release(run: GraphRun) -> None:
    """Free the run's session. A run that ends unnoticed frees it when it is garbage collected."""
    with _lock:
        if _in_use.get(address := run.recorder.session.address) is run:
            del _in_use[address]

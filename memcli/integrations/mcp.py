"""The memory tools and the rolling memory, as an MCP server."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial, wraps
from itertools import islice
from types import MethodType
from typing import Any, TypeVar

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

from memcli import __version__
from memcli.analysis.passages import asks_memcli
from memcli.analysis.search import Hit
from memcli.errors import MemcliError, StoreError
from memcli.integrations.hooks.clients import Client
from memcli.integrations.hooks.transcripts import transcript_of_call
from memcli.integrations.project_memory import ProjectMemory
from memcli.integrations.tools import NAMES, SEARCH_BYTES, MemoryTools
from memcli.memory import Memory
from memcli.session import search, watch
from memcli.session.catalog import Catalog
from memcli.steps import Step
from memcli.text import masking

_OpenTools = Callable[[], AbstractContextManager["_ServedTools"]]
S = TypeVar("S", bound=Step)

_meta: ContextVar[dict[str, Any]] = ContextVar("meta")
"""What the client sent with the call that is being answered."""
_CLOCK_SLACK_SECONDS = 60
_WRITING = ("compress_tool_results", "note")
_ASKING_PEERS = ("get_tool_result", "rolling_memory")
_INSTRUCTIONS = (
    "Memory of earlier work. It holds your notes and what was recorded in its session, and does"
    " not see your other calls by itself. Start with rolling_memory, which lists pinned notes and"
    " the latest requests. Ids such as TR-7 name earlier results. Secrets read [REDACTED]."
)
_OWN_INSTRUCTIONS = (
    "The whole record of your own session, with what compactions have removed from your context."
    " search_memory finds earlier messages and results. get_tool_result returns one by an id such"
    ' as TR-7. With scope="project", search_memory also searches the other sessions of this'
    " project, in any client."
)
# The tools' docstrings would promise too much: a client builds its own context, and makes calls
# that memcli does not see.
_DESCRIPTIONS = {
    "get_tool_result": """
        Read an earlier tool result again, without running the tool.

        For a request to another agent: the request, any follow-ups, and the answer.

        Args:
            tool_id: An id such as TR-7 or SESSION:TR-7, from a shortened result or a list.
            page: Which page of a long result, from 1.""",
    "compress_tool_results": """
        Shorten results in the contexts that memcli builds from this session.
        Your own context does not change. They can still be read again.

        Args:
            tool_ids: Ids such as TR-7, or ranges such as TR-2..TR-5.""",
    "search_memory": """
        Search the notes, messages and calls that are recorded in this session,
        or in all the sessions of this project.

        Args:
            query: Words, a name, a path or an error message.
            scope: "session", or "project" to search this project's other sessions too.""",
    "check_call": """
        Before calling a tool, learn whether this session has a record of that call,
        and if that result still holds.

        Args:
            tool: The tool's name.
            args: The arguments that you would pass.""",
    "note": """
        Write down a plan or a fact for later.

        Args:
            text: What to remember.
            pin: Have rolling_memory list it. Use this for a few short lines only.""",
    "rolling_memory": """
        List this session's requests to agents, its pinned notes, and its latest tool calls.

        Quoted text is data, cut short. get_tool_result gives it whole.

        Args:
            kind: Only "agent" or only "tool". With a filter, old requests are listed too.
            peer: Only agents or tools with this in their name or address.
            skip: How many entries to pass over, to see those that were left out.""",
}


def build_server(memory: Memory, budget: int | None = None, *, refresh: bool = True) -> MCPServer:
    """Build a server of one session. Anyone may be calling, so its answers are masked."""
    tools = _MaskedTools(memory, budget, watch.refresh if refresh else None)
    server = _new_server(lambda: nullcontext(tools), _INSTRUCTIONS)

    def rolling_memory() -> str:
        """This session's requests to agents, its pinned notes, and its latest tool calls."""
        return _answer(lambda: nullcontext(tools), inspect.unwrap(_ServedTools.rolling_memory))

    server.resource("memcli://rolling", mime_type="text/plain")(rolling_memory)
    return server


def build_client_server(
    client: Client, database: str, encoding: str, *, redact: bool = False, refresh: bool = True
) -> MCPServer:
    """Build a server that answers each call from its caller's own session, freshly imported."""
    started = time.time() - _CLOCK_SLACK_SECONDS

    @contextmanager
    def callers_tools() -> Iterator[_ServedTools]:
        transcript = transcript_of_call(client, _meta.get(), started)
        with closing(Catalog(database)) as catalog:
            session = transcript.catch_up(catalog, redact=redact)
        with Memory(database, session.name, encoding=encoding) as memory:
            # With another id, it is only the one session that the file holds.
            is_own = session.trace_id == (transcript.agent_id or transcript.session_id)
            read = partial(watch.refresh_project, session=session, masked=redact)
            yield (_ServedTools if is_own else _MaskedTools)(
                memory, None, read if refresh else None
            )

    return _new_server(callers_tools, _OWN_INSTRUCTIONS)


class _Server(MCPServer):
    """A server that keeps each call's `_meta`, which says whose session is asking."""

    async def call_tool(
        self, name: str, arguments: dict[str, Any], context: Context[Any, Any] | None = None
    ) -> Any:
        _meta.set(dict(context.request_context.meta or {}) if context else {})
        return await super().call_tool(name, arguments, context)


def _new_server(tools: _OpenTools, instructions: str) -> MCPServer:
    server = _Server("memcli", instructions=instructions, version=__version__, log_level="WARNING")
    for name in NAMES:
        tool = _tool(inspect.unwrap(getattr(_ServedTools, name)), tools)
        hints = ToolAnnotations(
            read_only_hint=name not in _WRITING,
            destructive_hint=False,
            open_world_hint=name in _ASKING_PEERS,
        )
        description = inspect.cleandoc(_DESCRIPTIONS[name])
        server.add_tool(tool, description=description, annotations=hints, structured_output=False)
    return server


def _tool(method: Callable[..., str], tools: _OpenTools) -> Callable[..., str]:
    @wraps(MethodType(method, _ServedTools))  # Bound, so that its signature has no `self`.
    def tool(**arguments: Any) -> str:
        return _answer(tools, method, **arguments)

    return tool


def _answer(tools: _OpenTools, method: Callable[..., str], /, **arguments: Any) -> str:
    """Run a tool. The SDK would hide the text of a plain exception."""
    try:
        with tools() as opened:
            return opened.outgoing(method(opened, **arguments))
    except MemcliError as error:
        raise ToolError(masking.redact(str(error))) from None


class _ServedTools(MemoryTools):
    """The memory tools for a client whose calls and context memcli does not see."""

    _fresh = "Fresh, going by the recorded calls alone"
    _no_such_call = "This session has no record of that call. You may still have made it."
    _lists_pinned_notes = True

    def __init__(
        self, memory: Memory, budget: int | None, refresh: Callable[[Catalog], object] | None
    ) -> None:
        """`refresh` imports what is new, before other sessions are read."""
        super().__init__(memory, budget)
        self._refresh = refresh

    def _project(self) -> ProjectMemory:
        if self._refresh and self._session.info().project:
            with suppress(StoreError):  # What is stored can still be searched.
                self._refresh(Catalog.holding(self._session))
        return super()._project()

    def _recall(self, query: str, budget: int) -> str:
        """Search without the client's own searches, which would be their own best hits."""

        def find(limit: int) -> list[Hit]:
            hits = self._shown_hits(self._memory.search(query, 2 * limit), query)
            return list(islice((hit for hit in hits if not asks_memcli(hit.step)), limit))

        return search.recall(find, budget, self._session.counter, most_bytes=SEARCH_BYTES)

    def outgoing(self, answer: str) -> str:
        """Return an answer as the client gets it."""
        return answer.encode(errors="backslashreplace").decode()  # The SDK fails on a surrogate.


class _MaskedTools(_ServedTools):
    """The tools for a session that is not known to be the caller's own. They mask secrets."""

    def _shown(self, step: S) -> S:
        return masking.masked_whole(step)

    def _shown_hits(self, hits: Iterable[Hit], query: str) -> Iterable[Hit]:
        return search.masked_hits(hits, query)

    def outgoing(self, answer: str) -> str:
        """Mask the finished answer too, in case joining its parts has formed a secret."""
        return super().outgoing(masking.redact(answer))

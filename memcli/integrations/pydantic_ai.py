"""`MemoryCapability`: memory for a Pydantic AI agent."""

# ruff: noqa: E402

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any

from memcli.system.extras import require

require("pydantic-ai")

from pydantic_ai import (
    AgentRunResult,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    RunContext,
)
from pydantic_ai import messages as ai
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    WrapModelRequestHandler,
    WrapToolExecuteHandler,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.tools import ToolDefinition

from memcli.context.policies import PolicySpec
from memcli.context.prompt import Sent
from memcli.integrations.adapter import (
    LOADED_SESSIONS,
    MemoryOrPath,
    Recorder,
    ThreadSessions,
    set_up,
)
from memcli.integrations.tools import MemoryTools
from memcli.messages.content import as_blocks, text_of
from memcli.messages.fields import Json
from memcli.messages.read import MessageGroup, ModelReply
from memcli.messages.usage import pydantic_ai_counts
from memcli.steps import MessageStep, Step, TaskStep
from memcli.values import as_text

__all__ = ["MemoryCapability"]

_FRAMEWORK = "pydantic-ai"
"""The name on a message that asks the model to try again."""


class MemoryCapability(AbstractCapability[Any]):
    """Records an agent's runs in a memory or the file at a path, a session for each conversation.

    With a `budget`, requests are shortened to fit, and the run's own history stays whole. The
    memory tools are offered if there is a budget, unless `tools` says otherwise.
    """

    def __init__(
        self,
        memory: MemoryOrPath,
        budget: int | None = None,
        policy: PolicySpec = "adaptive",
        *,
        tools: bool | None = None,
    ) -> None:
        setup = set_up(memory, budget, policy)
        self.memory, self._budget = setup.memory, budget
        self._offers_tools = setup.offers_tools(tools)
        self._sessions = sessions = ThreadSessions(setup.memory, "pydantic-ai conversation")
        self._load = lru_cache(LOADED_SESSIONS)(
            lambda name: RunRecorder(sessions.open(name), setup)
        )

    @cached_property
    def _recorder(self) -> RunRecorder:
        """The recorder of a run's own copy of the capability, which has that run's session."""
        return self._load(self.memory.session)

    @classmethod
    def get_serialization_name(cls) -> None:
        """Keep the capability out of an agent's spec, since it holds an open database."""

    def get_ordering(self) -> CapabilityOrdering:
        """Run last, to see a request as the other capabilities have left it."""
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: RunContext[Any]) -> MemoryCapability:
        """Return a copy for one run, whose `memory` is the session of its conversation."""
        conversation = ctx.conversation_id or ctx.run_id
        name = await asyncio.to_thread(self._sessions.of_thread, conversation)
        own = copy(self)
        own.memory = self._sessions.open(name)
        return own

    def get_toolset(self) -> FunctionToolset[Any] | None:
        if not self._offers_tools:
            return None
        return FunctionToolset(MemoryTools(self.memory, self._budget).functions())

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        messages = await asyncio.to_thread(self._recorder.request, request_context)
        return replace(request_context, messages=messages)

    async def wrap_model_request(
        self,
        ctx: RunContext[Any],
        *,
        request_context: ModelRequestContext,
        handler: WrapModelRequestHandler,
    ) -> ai.ModelResponse:
        """Record the reply. In `after_model_request`, another capability may yet redact it."""
        response = await handler(request_context)
        await asyncio.to_thread(self._recorder.reply, response)
        return response

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ai.ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        """Record a call's exception. Its result comes with the next request, as it is sent."""
        try:
            return await handler(args)
        except (ApprovalRequired, CallDeferred):
            raise
        except BaseException as error:
            self._recorder.record_error(call.tool_call_id, error)  # A cancelled task cannot await.
            raise

    async def after_run(
        self, ctx: RunContext[Any], *, result: AgentRunResult[Any]
    ) -> AgentRunResult[Any]:
        is_answered = not isinstance(result.output, DeferredToolRequests | None)
        await asyncio.to_thread(self._recorder.finish, result.all_messages()[-1:], is_answered)
        return result


class RunRecorder(Recorder):
    """Records the requests and replies of one conversation."""

    def request(self, context: ModelRequestContext) -> list[ai.ModelMessage]:
        """Record a request's messages, and return those to send."""
        history, parameters = RunMessages(context.messages), context.model_request_parameters
        system = "\n\n".join(part.content for part in parameters.instruction_parts or ())
        tools = [
            {"name": t.name, "description": t.description, "parameters": t.parameters_json_schema}
            for t in parameters.declared_tool_defs.values()
        ]
        sent = self.fit(history.bodies, system, tools, _adapt)
        return context.messages if sent is None else history.to_send(sent)

    def reply(self, response: ai.ModelResponse) -> None:
        usage = response.usage
        counts = pydantic_ai_counts(vars(usage), vars(response))
        reply = ModelReply(
            RunMessages([response]).bodies,
            response.model_name,
            counts if usage.input_tokens else None,
            response.provider_response_id,
            is_one_prompt=not any(isinstance(p, ai.NativeToolCallPart) for p in response.parts),
        )
        self.conversation.record_reply(reply, _adapt)

    def finish(self, unsent: Sequence[ai.ModelMessage], is_answered: bool) -> None:
        """Record the results that no request had, such as an output tool's, and end the task."""
        for part in (part for message in unsent for part in message.parts):
            if isinstance(part, ai.ToolReturnPart):
                text = part.model_response_str(wrap_if_error=False)
                if part.outcome == "success":
                    news = {"state": "completed", "response": text}
                else:
                    news = {"state": "failed", "error": text}
                self.end_call(part.tool_call_id, if_running=True, **news)
        if is_answered:
            self.conversation.complete()


def _adapt(step: Step, group: MessageGroup) -> Step:
    if isinstance(step, TaskStep) and step.peer == _FRAMEWORK:
        return MessageStep(step.text, _FRAMEWORK)
    return step


class RunMessages:
    """A run's messages as dicts for `fit`, and the way back.

    Each dict is made from a piece: a whole response, or one part of a request.
    """

    def __init__(self, messages: Sequence[ai.ModelMessage]) -> None:
        self._messages: Sequence[Any] = messages
        self.bodies: list[Json] = []
        self._sources: list[tuple[int, Any]] = []
        # The framework's own records, such as a change of tools, each with the dict it precedes.
        self._records: list[tuple[int, int, Any]] = []
        for at, message in enumerate(messages):
            for piece in message.parts if isinstance(message, ai.ModelRequest) else [message]:
                if body := _to_dict(piece):
                    self.bodies.append(body)
                    self._sources.append((at, piece))
                else:
                    self._records.append((len(self.bodies), at, piece))

    def to_send(self, sent: Sequence[Sent]) -> list[ai.ModelMessage]:
        """Return the framework's messages for what `fit` chose to send."""
        messages: list[ai.ModelMessage] = []
        for (at, is_reply), run in groupby(self._pieces_to_send(sent), _message_of):
            pieces = [piece for _, piece in run]
            if is_reply:
                messages += pieces
            elif at is None:
                messages.append(ai.ModelRequest(pieces))
            else:
                messages.append(replace(self._messages[at], parts=pieces))
        return messages

    def _pieces_to_send(self, sent: Sequence[Sent]) -> Iterator[tuple[int | None, Any]]:
        records, names = self._records[::-1], dict[str, str]()
        for place, (source, body) in enumerate(sent):
            if source is None:
                # What stands before a compaction is not read, so a digest must come after it.
                sources = (each.source for each in sent[place:] if each.source is not None)
                end = next(sources, len(self.bodies))
                while any(r[0] <= end and isinstance(r[2], ai.CompactionPart) for r in records):
                    yield records.pop()[1:]
                yield None, _new_piece(body or {}, names)
                continue
            while records and records[-1][0] <= source:
                yield records.pop()[1:]
            at, piece = self._sources[source]
            yield at, piece if body is None else _shortened(piece, body)
        yield from (record[1:] for record in reversed(records))


def _message_of(placed: tuple[int | None, Any]) -> tuple[int | None, bool]:
    return placed[0], isinstance(placed[1], ai.ModelResponse)


def _to_dict(piece: Any) -> Json | None:
    if isinstance(piece, ai.ModelResponse):
        blocks = [_reply_block(part, piece) for part in piece.parts]
        return {"role": "assistant", "content": blocks} if blocks else None
    if isinstance(piece, ai.SystemPromptPart):
        return {"role": "system", "content": piece.content}
    if isinstance(piece, ai.UserPromptPart):
        return {"role": "user", "content": [b for b in map(_block, _items(piece)) if b]}
    if isinstance(piece, ai.ToolReturnPart):
        text, files = piece.model_response_str(wrap_if_error=False), piece.files
        content = [_block(text), *map(_block, files)] if files else text
        return _result(piece, content, failed=piece.outcome != "success")
    if piece.part_kind not in ("retry-prompt", "retry-feedback"):
        return None
    if getattr(piece, "tool_name", None):
        return _result(piece, as_text(piece.content), failed=True)
    return {"role": "user", "name": _FRAMEWORK, "content": as_text(piece.content)}


def _result(part: Any, content: Any, *, failed: bool) -> Json:
    result = {"role": "tool", "tool_call_id": part.tool_call_id, "content": content}
    return result | {"is_error": failed}


def _items(part: ai.UserPromptPart) -> Sequence[ai.UserContent]:
    return [part.content] if isinstance(part.content, str) else part.content


def _block(item: Any) -> Json | None:
    if isinstance(item, ai.CachePoint):
        return None
    if isinstance(item, ai.UploadedFile):
        return {"type": "file", "file": {"file_id": item.file_id}}
    if isinstance(item, ai.BinaryContent):
        return _media(item.data_uri, is_image=item.is_image)
    if isinstance(item, ai.FileUrl):
        return _media(item.url, is_image=isinstance(item, ai.ImageUrl))
    return {"type": "text", "text": as_text(getattr(item, "content", item))}


def _media(url: str, *, is_image: bool) -> Json:
    if is_image:
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "file", "url": url}


def _reply_block(part: Any, response: ai.ModelResponse) -> Json:
    if isinstance(part, ai.TextPart):
        return {"type": "text", "text": part.content}
    if isinstance(part, ai.ToolCallPart):
        call = {"id": part.tool_call_id, "name": part.tool_name, "input": part.args_as_dict()}
        return {"type": "tool_use", **call}
    if isinstance(part, ai.FilePart):
        return _media(part.content.data_uri, is_image=part.content.is_image)
    if isinstance(part, ai.ThinkingPart) and part.signature and _is_from_claude(response):
        if part.id in ("redacted_thinking", "redacted_content"):
            return {"type": "redacted_thinking", "data": part.signature}
        return {"type": "thinking", "thinking": part.content, "signature": part.signature}
    said = {"content": as_text(getattr(part, "content", None) or getattr(part, "args", None) or "")}
    if isinstance(part, ai.ThinkingPart):
        return {"type": "reasoning"} | said
    if isinstance(part, ai.NativeToolCallPart):
        return {"type": "server_tool_use", "id": part.tool_call_id} | said
    if isinstance(part, ai.NativeToolReturnPart):
        return {"type": f"{part.tool_name}_tool_result", "tool_use_id": part.tool_call_id} | said
    if isinstance(part, ai.CompactionPart):
        return {"type": "compaction", "encrypted_content": part.encrypted_content} | said
    return {"type": f"other-{part.part_kind}"} | said


def _is_from_claude(response: ai.ModelResponse) -> bool:
    return response.provider_name == "anthropic" or "claude" in (response.model_name or "")


def _shortened(piece: Any, body: Json) -> Any:
    content = body["content"]
    if isinstance(piece, ai.ModelResponse):
        return _shortened_reply(piece, content)
    if isinstance(content, list):
        own = piece.files if isinstance(piece, ai.ToolReturnPart) else _items(piece)
        blocks = [_block(item) for item in own]
        content = [own[blocks.index(b)] if b in blocks else b["text"] for b in content]
        content = [item for item in content if item != ""]
        if all(isinstance(item, str) for item in content):
            content = "\n".join(content)
    if isinstance(piece, ai.ToolReturnPart) and piece.tool_kind:
        return piece  # The framework reads these results itself, and needs their form.
    return replace(piece, content=content)


def _shortened_reply(response: ai.ModelResponse, content: list[Json]) -> ai.ModelResponse:
    left = [(_reply_block(part, response), part) for part in response.parts]
    parts = [_take_part(left, block) for block in content]
    if any(not isinstance(part, ai.TextPart) for _, part in left):
        # The Responses API knows parts by id, and refuses those of a reply that is not whole.
        linked = ai.TextPart | ai.ToolCallPart
        parts = [replace(part, id=None) if isinstance(part, linked) else part for part in parts]
    return replace(response, parts=parts)


def _take_part(left: list[tuple[Json, Any]], block: Json) -> Any:
    """Take out the part that a block was made from, and give it the block's new content."""
    for at, (own, _) in enumerate(left):
        if own == block:
            return left.pop(at)[1]
    for at, (own, _) in enumerate(left):
        if (own["type"], own.get("id")) == (block["type"], block.get("id")):
            part = left.pop(at)[1]
            if isinstance(part, ai.ToolCallPart):
                return replace(part, args=block["input"])
            if isinstance(part, ai.TextPart):
                return replace(part, content=block["text"], citations=None)
            return part
    return ai.TextPart(block["text"])


def _new_piece(body: Json, names: dict[str, str]) -> Any:
    """Return a piece for a message that memcli made up. `names` collects each call's tool."""
    text = text_of(as_blocks(body.get("content")))
    if body["role"] == "tool":
        return ai.ToolReturnPart(names[body["tool_call_id"]], text, body["tool_call_id"])
    if body["role"] != "assistant":
        return ai.UserPromptPart(text)
    parts: list[ai.ModelResponsePart] = [ai.TextPart(text)] if text else []
    for call in body.get("tool_calls") or ():
        names[call["id"]] = name = call["function"]["name"]
        parts.append(ai.ToolCallPart(name, call["function"]["arguments"], call["id"]))
    return ai.ModelResponse(parts)

"""Reading the messages that a caller passes to `fit`, and the replies of providers.

`MessageReader` checks each message, wraps it as a `Message`, and gathers those into a
`MessageGroup` for each turn, which has the turn's steps. Unlike the readers of trace files, it
refuses what is malformed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Any, Literal, NamedTuple

from memcli.errors import InvalidError
from memcli.log.matching import identity
from memcli.messages.content import TEXT_TYPES, as_blocks, is_media, media_in, split_content
from memcli.messages.fields import Json, dig, first, ident, listed, word
from memcli.messages.media import media_tokens
from memcli.messages.ties import is_item, is_reference, notable
from memcli.messages.tool_calls import (
    OpenCall,
    Result,
    block_result,
    chat_call,
    is_call,
    is_output,
    item_call,
    message_result,
    output_of,
)
from memcli.messages.usage import billing_in, counts_in
from memcli.messages.write import sendable
from memcli.steps import MessageStep, Step, SystemPromptStep, TaskStep
from memcli.text import Count
from memcli.text.masking import masked_whole, redact_json
from memcli.values import as_text, fingerprint, to_json

Role = Literal["system", "user", "reply", "result"]

MESSAGE_TOKENS = 4
"""The tokens that a message costs beside its content."""

REASONING_TEXTS = ("reasoning_content", "reasoning")
"""The fields in which a chat message has its reasoning as text."""

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "tool": "result",
    "function": "result",
}
_UNCOUNTED_FIELDS = frozenset(
    {
        *("role", "type", "status", "id", "call_id", "tool_call_id", "tool_use_id"),
        *("signature", "encrypted_content", "extra_content", "provider_data"),
        *("cache_control", "annotations", "logprobs", "encrypted_index"),
        *("parsed", "parsed_arguments", "audio"),
        *("provider_specific_fields", "thought_signature", "thought_signatures"),
        *("encrypted_stdout", "redacted_content", "fingerprint"),
    }
)
"""The fields whose text no model reads."""

_STYLE_ROLES = {
    "openai": ("system", "developer", "user", "assistant", "tool", "function"),
    "anthropic": ("user", "assistant", "system"),
    "responses": ("system", "developer", "user", "assistant"),
}
_REQUIRED = {
    "tool_use": ("id", "name"),
    "tool_result": ("tool_use_id",),
    "function_call": ("call_id", "name"),
    "custom_tool_call": ("call_id", "name"),
    "function_call_output": ("call_id",),
    "custom_tool_call_output": ("call_id",),
}

Adapt = Callable[[Step, "MessageGroup"], Step]
"""A function that adds to a step what only a framework knows.

It must give the same result each time that it meets the same step.
"""


@dataclass(eq=False)
class Message:
    """One message of a request, in any provider's shape, with its calls, results and size."""

    body: Json
    """A copy that the caller cannot reach. Nothing changes it."""
    index: int | None = None
    """Its place in the caller's list, or None if memcli made it up."""
    intact: bool = False
    """Whether it is the caller's message, unchanged."""
    halved: bool = False
    """Whether it is half of an Anthropic message that had both results and the user's text."""
    _size: int | None = field(default=None, repr=False)

    @cached_property
    def role(self) -> Role:
        if self.results and self.body.get("type") != "mcp_call":
            return "result"
        return _ROLES.get(self.body.get("role") or "", "reply")

    @cached_property
    def calls(self) -> list[Json]:
        body = self.body
        if is_call(body) or body.get("type") == "mcp_call":
            return [body]
        older = [body["function_call"]] if body.get("function_call") else []
        return list(body.get("tool_calls") or older or blocks(body, "tool_use"))

    @cached_property
    def results(self) -> list[Json]:
        body = self.body
        if body.get("role") in ("tool", "function") or body.get("type") == "mcp_call":
            return [body]
        return [body] if is_output(body) else blocks(body, "tool_result")

    @cached_property
    def thinking(self) -> list[Json]:
        """The thinking blocks that Claude signs. LiteLLM has them in a list of their own."""
        own = blocks(self.body, "thinking", "redacted_thinking")
        return [*own, *(self.body.get("thinking_blocks") or ())]

    @cached_property
    def media(self) -> list[Json]:
        """Its images and files."""
        return list(media_in(self.body))

    @cached_property
    def tool_references(self) -> list[str]:
        """The names of the deferred tools that it has Claude load."""
        return list(_tool_references(self.body))

    @cached_property
    def hash(self) -> bytes:
        return hash_of(self.body).encode()

    def size(self, count: Count) -> int:
        """Its tokens. They are counted once, so always pass the same `count`."""
        if self._size is None:
            self._size = MESSAGE_TOKENS * max(len(self.results), 1) + size_of(self.body, count)
        return self._size

    def changed(self, body: Json) -> Message:
        """A message with this body in the same place, or itself if the body is the same."""
        return self if body == self.body else Message(body, self.index, halved=self.halved)


class MessageGroup:
    """The messages of one turn, and the steps that they stand for.

    A turn is a system prompt, a user's message, or a reply with the results of its calls.
    """

    def __init__(
        self, messages: tuple[Message, ...], adapt: Adapt | None = None, *, masked: bool = False
    ) -> None:
        """If the log is `masked`, the hashes are of masked text. The steps are never masked."""
        self.messages = messages
        self.role: Role = messages[0].role
        self.calls = [call for message in messages for call in message.calls]
        self.results = _paired(self.calls, [each for m in messages for each in m.results])
        """The result of each call, or None."""
        steps = self._call_steps() if self.calls else [self._text_step()]
        self.steps = [adapt(step, self) for step in steps] if adapt else steps
        self.identities = [identity(step) for step in self.steps]
        self.result_hashes = [each and hash_of(_output(each)) for each in self.results] or [None]
        """A hash of each step's result, or None where it has none."""
        self.content_key = str(self.result_hashes)
        """A key that tells this group from another whose steps have the same identities."""
        if masked:
            self.content_key += str(self.identities)
            self.identities = [identity(masked_whole(step)) for step in self.steps]
            outputs = (each and hash_of(redact_json(_output(each))) for each in self.results)
            self.result_hashes = list(outputs) or [None]
        self.is_signed = any(message.thinking for message in messages)
        """Whether it has thinking blocks, which Claude signs."""
        self.notable = tuple(item for each in messages for item in notable(each.body, each.index))
        """The items that outlast it, or that may be tied to those of another turn."""
        opening = messages[0].body
        self.reasons_in = next((k for k in REASONING_TEXTS if type(opening.get(k)) is str), None)
        """The field that has its reasoning as text, if one does."""

    def _text_step(self) -> Step:
        """The one step of a turn that has no calls."""
        body = self.messages[0].body
        if self.role == "reply":
            text, extra = self._reply_content()
            return MessageStep(text, extra=extra)
        texts, media = split_content(as_blocks(_output(body)))
        text = "\n".join(texts)
        if self.role == "user":
            return TaskStep(text, ident(body.get("name")) or "user", extra=media)
        return SystemPromptStep(text) if self.role == "system" else MessageStep(text, "harness")

    def _call_steps(self) -> list[Step]:
        calls = [_read_call(node) for node in self.calls]
        text, extra = self._reply_content()
        calls[0].thought, calls[0].extra = (
            text or None,
            (extra or {}) | (calls[0].extra or {}) or None,
        )
        for call, result in zip(calls, self.results, strict=True):
            call.result = _read_result(result) if result else None
        return [call.step(None) for call in calls]

    def _reply_content(self) -> tuple[str, Json | None]:
        """A reply's text and `extra`. The text has no reasoning, since callers may drop that."""
        texts: list[str] = []
        extra: Json = {}
        for message in self.messages:
            if message.body.get("role") == "assistant":
                content = as_blocks(
                    listed(message.body.get("content") or message.body.get("refusal"))
                )
                texts += (as_text(first(b, "text", "refusal")) for b in content if is_text_block(b))
                extra |= split_content(list(filter(is_media, content)))[1] or {}
            if message.thinking:
                extra.setdefault("reasoning", []).extend(message.thinking)
        return "\n".join(filter(None, texts)), extra or None


class MessageReader:
    """Reads a caller's list of messages on each request, and parses each message only once."""

    def __init__(self, *, masked: bool = False) -> None:
        self._masked = masked
        self._style: str | None = None
        self._snapshots: list[Any] = []
        self._read: list[list[Message]] = []
        self._turns: list[MessageGroup] = []

    def turns(
        self, given: Sequence[Any], style: str | None, adapt: Adapt | None
    ) -> list[MessageGroup]:
        """The messages, grouped into turns.

        With a style, a result that answers no call is refused. Without one, it is a turn of its
        own.
        """
        if not isinstance(given, list | tuple):
            raise InvalidError(f"`messages` must be a list, not {type(given).__name__}.")
        known = self._snapshots if style == self._style else []
        same = len(known) if list(given[: len(known)]) == known else 0
        snapshots, messages = known[:same], self._read[:same]
        for at in range(same, len(given)):
            is_known = at < len(known) and known[at] == given[at]
            now = (known[at], self._read[at]) if is_known else _snapshot(given[at], at, style)
            snapshots.append(now[0])
            messages.append(now[1])
        kept = self._turns[:-1] if same else []
        again = [*self._turns[-1].messages] if same else []
        groups = group_messages(chain(again, *messages[same:]))
        if any(group[0].role == "result" for group in groups):  # It may answer an earlier turn.
            kept, groups = [], group_messages(chain(*messages), strictly=bool(style))
        made = {turn.messages: turn for turn in self._turns[len(kept) :]}
        self._turns = [
            *kept,
            *(
                made.get(group) or MessageGroup(group, adapt, masked=self._masked)
                for group in groups
            ),
        ]
        self._style, self._snapshots, self._read = style, snapshots, messages
        return self._turns


def group_messages(
    messages: Iterable[Message], *, strictly: bool = False
) -> list[tuple[Message, ...]]:
    """Gather messages by turn. If `strictly`, a result that answers no call is an error."""
    groups: list[list[Message]] = []
    waiting: dict[str | None, list[Message]] = {}
    last: Message | None = None
    for message in messages:
        if message.role != "result":
            if last is None or not _continues(last, message):
                groups.append([])
            groups[-1].append(message)
            waiting.update(dict.fromkeys(map(_call_id, message.calls), groups[-1]))
        elif orphans := [id for id in map(_result_id, message.results) if id not in waiting]:
            if strictly and not any(m.body.get("call_id") == orphans[0] for m in chain(*groups)):
                raise InvalidError(
                    f"messages[{message.index}] answers {orphans[0]!r}, which no message"
                    " before it calls."
                )
            groups.append([message])
        else:
            waiting[_result_id(message.results[0])].append(message)
        last = message
    return [tuple(group) for group in groups]


def _continues(last: Message, message: Message) -> bool:
    """Whether two messages are one reply, as the items of the Responses API may be."""
    if last.role != "reply" or message.role != "reply":
        return False
    if phase := last.body.get("phase"):
        return bool(phase != "final_answer")
    return "role" not in last.body or "role" not in message.body


def _snapshot(given: Any, index: int, style: str | None) -> tuple[Any, list[Message]]:
    """Read a message, and keep a copy that will show whether the caller changes it in place."""
    place = f"messages[{index}]"
    try:
        body = plain(given)
    except RecursionError:
        raise InvalidError(f"{place} holds itself, or is nested too deeply.") from None
    check_message(body, style, place)
    try:
        return body if body == given else deepcopy(given), _split_message(body, index)
    except InvalidError as error:
        raise InvalidError(f"{place}: {error}") from None


def _split_message(body: Json, index: int) -> list[Message]:
    """The message, or two if it has both results and other content."""
    to_json(body)  # Refuses what no SDK could send.
    whole = Message(clean := sendable(body), index, intact := clean == body)
    results = blocks(whole.body, "tool_result")
    if not results or len(results) == len(body["content"]):
        return [whole]
    rest = [block for block in whole.body["content"] if not any(block is r for r in results)]
    return [
        Message(whole.body | {"content": half}, index, intact, True) for half in (results, rest)
    ]


def plain(value: Any) -> Any:
    """A deep copy, with an SDK's objects as the dicts that it would send."""
    if isinstance(value, str):
        return value
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if hasattr(value, "model_dump"):
        unsent = getattr(value, "__api_exclude__", None)
        return value.model_dump(exclude=unsent, exclude_none=True, by_alias=True, warnings=False)
    return value


def blocks(body: Json, *kinds: str) -> list[Json]:
    """The blocks of these types in a message's content."""
    content = body.get("content")
    found = content if isinstance(content, list) else ()
    return [each for each in found if isinstance(each, dict) and each.get("type") in kinds]


def is_text_block(block: Json) -> bool:
    """Whether a block is text or a refusal."""
    return block.get("type", "text") in (*TEXT_TYPES, "refusal")


def size_of(value: Any, count: Count) -> int:
    """The tokens of all the text in a message or a part of one, and of its images and files."""
    if isinstance(value, list):
        return sum(size_of(each, count) for each in value)
    if not isinstance(value, dict):
        return count(value) if isinstance(value, str) else 0
    if (kind := value.get("type")) in ("redacted_thinking", "reasoning.encrypted"):
        return 0
    if kind == "image_generation_call":
        return media_tokens({"type": "input_image", "data": value.get("result")})
    if kind and is_media(value) and not _is_plain_document(value):
        return media_tokens(value)
    return sum(
        count(as_text(each)) if key in ("input", "arguments") else size_of(each, count)
        for key, each in value.items()
        if key not in _UNCOUNTED_FIELDS
    )


def _is_plain_document(block: Json) -> bool:
    """Whether it holds text or other blocks, as Anthropic's documents may, and not a file."""
    return dig(block, "source", "type") in ("text", "content")


def _tool_references(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value.get("type") == "tool_reference":
        yield str(first(value, "tool_name", "name"))
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _tool_references(each)


def hash_of(value: Any) -> str:
    """A hash of a message or a part of one.

    It ignores what providers ignore: cache marks, the order of keys, and whether a lone text is a
    block. Databases store it, so it must not change.
    """
    return fingerprint(to_json(_unmarked(value)))


def _unmarked(value: Any) -> Any:
    if isinstance(value, list):
        parts = [_unmarked(each) for each in value]
        only = parts[0] if len(parts) == 1 and isinstance(parts[0], dict) else {}
        return only["text"] if only.keys() == {"type", "text"} else parts
    if isinstance(value, dict):
        return {k: _unmarked(value[k]) for k in sorted(value, key=str) if k != "cache_control"}
    return value


def _paired(calls: list[Json], results: list[Json]) -> list[Json | None]:
    """The result of each call, or None. Where ids repeat or are blank, the order decides."""
    by_id: dict[str | None, list[Json]] = {}
    for result in reversed(results):
        by_id.setdefault(_result_id(result), []).append(result)
    return [found.pop() if (found := by_id.get(_call_id(call))) else None for call in calls]


def _call_id(call: Json) -> str | None:
    return ident(first(call, "call_id", "id"))


def _result_id(result: Json) -> str | None:
    keys = ("id",) if result.get("type") == "mcp_call" else ()
    return ident(first(result, "tool_call_id", "tool_use_id", "call_id", *keys))


def _output(result: Json) -> Any:
    return first(result, "content", "output")


def _read_call(node: Json) -> OpenCall:
    if "call_id" in node or node.get("type") == "mcp_call":
        return item_call(node["type"], node)
    return chat_call(node)


def _read_result(node: Json) -> Result:
    if "role" in node:
        return message_result(node)
    if node["type"] == "tool_result":
        return block_result(node)
    return output_of(node["type"], node)


class ModelReply(NamedTuple):
    """A provider's response: its messages, and what it says of the request."""

    messages: list[Json]
    model: str | None = None
    counts: Json | None = None
    """The token counts, under the names of `Request`."""
    id: str | None = None
    is_one_prompt: bool = True
    """False if the provider ran tools of its own, and counted the prompt anew after each."""


def read_reply(given: Any) -> ModelReply:
    """Read a chat completion, Anthropic's message, a response, or just an assistant's message."""
    body = plain(given)
    if not isinstance(body, dict):
        raise InvalidError(
            f"A reply must be a dict or an SDK's response, not {type(given).__name__}."
            " Of a stream, pass the final response."
        )
    if "choices" in body:
        messages = [dig(choice, "message") for choice in listed(body["choices"])[:1]]
        if not messages or not messages[0]:
            raise InvalidError("The reply has no `choices[0].message`. A chunk is no whole reply.")
    elif isinstance(body.get("output"), list):
        messages = body["output"]
    elif body.get("role") == "assistant":
        messages = [{key: each for key, each in body.items() if key not in ("model", "usage")}]
    else:
        raise InvalidError('The reply has no "choices", no "output", and no assistant\'s "role".')
    usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
    is_one_prompt = not any(_has_server_call(each) for each in messages if isinstance(each, dict))
    model, id = ident(body.get("model")), ident(body.get("id"))
    return ModelReply(messages, model, billing_in(body) | counts_in(usage), id, is_one_prompt)


def _has_server_call(message: Json) -> bool:
    """Whether it holds a call that the provider ran itself. Such an item has no `call_id`."""
    is_own = word(message.get("type")).endswith("_call") and "call_id" not in message
    return is_own or bool(blocks(message, "server_tool_use", "mcp_tool_use"))


def check_style(style: object) -> None:
    """Raise `InvalidError` unless `style` is one that `fit` takes."""
    if not isinstance(style, str) or style not in _STYLE_ROLES:
        raise InvalidError(f"{style!r} is not a style. Use one of: {', '.join(_STYLE_ROLES)}.")


def check_message(body: Any, style: str | None, place: str) -> None:
    """Raise `InvalidError` for a malformed message. Without a style, any provider's will do."""
    if cause := _fault(body, style):
        raise InvalidError(f"{place} {cause}.")


def _fault(body: Any, style: str | None) -> str | None:
    """What is wrong with a message, as the end of a sentence, or None."""
    if not isinstance(body, dict):
        return f"must be a dict or an SDK's message, not {type(body).__name__}"
    if "choices" in body or body.get("object") == "response":
        return "is a whole response. Append its `choices[0].message`, or the items of its `output`"
    own = _style_of(body)
    if style and own and own != style:
        return f'is not of the style "{style}". For messages like it, pass style="{own}"'
    role = body.get("role")
    if is_reference(body):
        return None
    if role is None:
        return _missing_field(body) if own == "responses" else 'has no "role"'
    if role not in (roles := _STYLE_ROLES[style or "openai"]):
        return f"has the role {role!r:.40}. Use one of: {', '.join(roles)}"
    if role == "tool" and not isinstance(body.get("tool_call_id"), str):
        return 'is a result with no "tool_call_id"'
    return _content_fault(body) or _calls_fault(body)


def _style_of(body: Json) -> str | None:
    """The one style that has messages like this, if there is just one."""
    if is_item(body):
        return "responses" if isinstance(body.get("type"), str) or is_reference(body) else None
    if body.get("tool_calls") or body["role"] in ("tool", "function"):
        return "openai"
    if blocks(body, "tool_use", "tool_result"):
        return "anthropic"
    return "responses" if blocks(body, "input_text", "output_text", "input_image") else None


def _content_fault(body: Json) -> str | None:
    content = body.get("content")
    if content is None:
        needs_none = body["role"] in ("assistant", "function") or "output_config" in body
        return None if needs_none or is_item(body) else 'has no "content"'
    if not isinstance(content, str | list):
        return f'must have text or a list as its "content", not {type(content).__name__}'
    for at, block in enumerate(content if isinstance(content, list) else ()):
        if not isinstance(block, dict | str):
            return f"must have a block at content[{at}], not {type(block).__name__}"
        if isinstance(block, dict) and (cause := _missing_field(block)):
            return f"has a block at content[{at}] that {cause}"
    return None


def _calls_fault(body: Json) -> str | None:
    for key in ("tool_calls", "thinking_blocks"):
        found = body.get(key) or []
        if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
            return f'must have a list of objects as its "{key}"'
    older = [{"id": "", "function": body["function_call"]}] if body.get("function_call") else []
    for at, call in enumerate(body.get("tool_calls") or older):
        function = call.get("function") or call.get("custom")
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            return f'has no "function" with a "name" at tool_calls[{at}]'
        if not isinstance(call.get("id"), str):
            return f'has no "id" at tool_calls[{at}]'
    return None


def _missing_field(part: Json) -> str | None:
    kind = part.get("type", "")
    if not isinstance(kind, str):
        return 'has a "type" that is not text'
    missing = [key for key in _REQUIRED.get(kind, ()) if not isinstance(part.get(key), str)]
    return f'is a {kind} with no "{missing[0]}"' if missing else None

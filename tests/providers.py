"""A scripted model on loopback, which refuses what the providers document that they refuse.

    with Provider(replies(Call("read", {"path": "a.py"}), "Done.")) as model:
        model.openai().chat.completions.create(model="m", messages=messages)

It serves Chat Completions, Responses and Anthropic's Messages, plain or streamed, and shares no
code with memcli.
"""

import hashlib
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise

import tiktoken

STAND_IN = "skip_thought_signature_validator"
IMAGE_TOKENS = 1500
_MEDIA = ("image", "image_url", "input_image", "document", "file", "input_file")
_TEXTS = ("content", "text", "thinking", "summary", "output", "arguments", "tool_calls", "function")


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict = field(default_factory=dict)
    id: str | None = None


def replies(*script):
    """A script that gives these replies in turn, and then the last one again."""
    left = list(script)
    return lambda body: left.pop(0) if len(left) > 1 else left[0]


class Refused(Exception):
    pass


@contextmanager
def serving(answer):
    """Yields the address of a server. `answer(path, body)` gives a status, a type and a text."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"])).decode()
            status, kind, text = answer(self.path, body)
            self.send_response(status)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()


class Provider:
    """`script(body)` gives the next reply: a text, a `Call`, or a list of those.

    `url` is the base URL for either SDK. `requests` has the bodies, also of refused requests, and
    `counts` the tokens of each; the usage reported is `ratio` times that. `refusals` has the
    reason for each 400. With `signatures`, Chat acts as Gemini does. With `thinking`, each reply
    opens with a signed thinking block (Anthropic) or a reasoning item (Responses).
    """

    def __init__(self, script=lambda body: "Done.", *, ratio=1, signatures=False, thinking=False):
        self.script, self.ratio = script, ratio
        self.signatures, self.thinking = signatures, thinking
        self.requests, self.counts, self.refusals = [], [], []
        self._numbers, self._lock = count(1), threading.Lock()
        self._followers = {}

    def __enter__(self):
        self._server = serving(self._answer)
        self.url = self._server.__enter__()
        return self

    def __exit__(self, *error):
        self._server.__exit__(*error)

    def openai(self):
        from openai import OpenAI

        return OpenAI(base_url=self.url, api_key="none", max_retries=0)

    def anthropic(self):
        from anthropic import Anthropic

        return Anthropic(base_url=self.url, api_key="none", max_retries=0)

    def check(self, style, body):
        """Raise `Refused` if a request in one of memcli's styles would be."""
        getattr(self, "_check_chat" if style == "openai" else f"_check_{style}")(body)

    def _answer(self, path, text):
        body = json.loads(text)
        check, write, stream = {
            "completions": (self._check_chat, self._chat, _chat_events),
            "responses": (self._check_responses, self._response, _response_events),
            "messages": (self._check_anthropic, self._message, _message_events),
        }[path.partition("?")[0].rpartition("/")[2]]
        with self._lock:
            self.requests.append(body)
            self.counts.append(size := request_tokens(body))
        try:
            check(body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            error = {"type": "invalid_request_error", "message": str(refusal)}
            return 400, "application/json", json.dumps({"type": "error", "error": error})
        said, calls = self._next(body)
        written = _tokens([said, *({"name": c.name, "input": c.arguments} for c in calls)])
        reply = write(body, said, calls, round(size * self.ratio), written)
        if not body.get("stream"):
            return 200, "application/json", json.dumps(reply)
        return 200, "text/event-stream", "".join(map(_event, stream(reply)))

    def _next(self, body):
        reply = self.script(body)
        reply = reply if isinstance(reply, list | tuple) else [reply]
        calls = [replace(c, id=c.id or self._id("call")) for c in reply if isinstance(c, Call)]
        return "".join(each for each in reply if isinstance(each, str)), calls

    def _id(self, prefix):
        return f"{prefix}_{next(self._numbers)}"

    def _check_chat(self, body):
        waiting = []
        for message in body["messages"]:
            _check_texts(message.get("content"))
            if message["role"] == "tool":
                _settle(waiting, message["tool_call_id"])
                if any(block["type"] != "text" for block in _blocks(message["content"])):
                    raise Refused("A tool message can hold only text.")
                continue
            _check_answered(waiting)
            calls = message.get("tool_calls") or ()
            waiting = [call["id"] for call in calls]
            for call in calls if self.signatures else ():
                given = call.get("extra_content", {}).get("google", {}).get("thought_signature")
                if given not in (STAND_IN, _digest(call["id"])):
                    raise Refused(f"The call {call['id']} is missing its thought_signature.")
        _check_answered(waiting)
        _check_end(body["messages"])

    def _check_responses(self, body):
        items, waiting = _messages(body), []
        for item, following in pairwise([*items, {}]):
            kind = item.get("type", "message")
            if kind.endswith("_call") and "call_id" in item:
                waiting.append(item["call_id"])
            elif kind.endswith("_call_output"):
                _settle(waiting, item["call_id"])
            elif kind == "reasoning":
                follows = following.get("role") == "assistant" or _is_from_model(following)
                wanted = self._followers.get(item.get("id"))
                if not follows or wanted not in (None, following.get("id")):
                    raise Refused(
                        f"Item {item.get('id')} of type 'reasoning' was provided without its"
                        " required following item."
                    )
        _check_answered(waiting)
        _check_end(items)

    def _check_anthropic(self, body):
        waiting, messages = [], body["messages"]
        for index, message in enumerate(messages):
            blocks = _blocks(message["content"])
            if message["role"] not in ("user", "assistant") or not blocks:
                raise Refused(f"messages.{index} needs content, and the role user or assistant.")
            _check_texts(blocks)
            for block in blocks:
                if block["type"] == "tool_result":
                    _settle(waiting, block["tool_use_id"])
                    continue
                if message["role"] == "user":
                    _check_answered(waiting)
                if self.thinking and block["type"] == "thinking":
                    _check_thinking(body, index, block)
            if message["role"] == "assistant":
                _check_answered(waiting)
                waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        _check_answered(waiting)
        _check_end(messages)
        if _marks(body) > 4:
            raise Refused("A maximum of 4 blocks with cache_control may be provided.")

    def _chat(self, body, said, calls, read, written):
        message = {"role": "assistant", "content": said or None}
        for call in calls:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            made = {"id": call.id, "type": "function", "function": function}
            if self.signatures:
                made["extra_content"] = {"google": {"thought_signature": _digest(call.id)}}
            message.setdefault("tool_calls", []).append(made)
        reason = "tool_calls" if calls else "stop"
        return {
            "id": self._id("chatcmpl"),
            "object": "chat.completion",
            "created": 1,
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": {
                "prompt_tokens": read,
                "completion_tokens": written,
                "total_tokens": read + written,
            },
        }

    def _response(self, body, said, calls, read, written):
        output = [
            {
                "type": "function_call",
                "id": self._id("fc"),
                "call_id": call.id,
                "name": call.name,
                "arguments": json.dumps(call.arguments),
                "status": "completed",
            }
            for call in calls
        ]
        if said or not calls:
            content = [{"type": "output_text", "text": said, "annotations": []}]
            message = {"type": "message", "id": self._id("msg"), "role": "assistant"}
            output.insert(0, message | {"status": "completed", "content": content})
        if self.thinking:
            self._followers[name := self._id("rs")] = output[0]["id"]
            item = {"type": "reasoning", "id": name, "summary": []}
            output.insert(0, item | {"encrypted_content": _digest(name)})
        return {
            "id": self._id("resp"),
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "completed",
            "output": output,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": read,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": written,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": read + written,
            },
        }

    def _message(self, body, said, calls, read, written):
        content = [{"type": "text", "text": said}] if said else []
        content += (
            {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls
        )
        if self.thinking:
            thought = f"Let me think about {self._id('turn')}."
            signature = _signature(body, len(body["messages"]), thought)
            content.insert(0, {"type": "thinking", "thinking": thought, "signature": signature})
        return {
            "id": self._id("msg"),
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": content,
            "stop_reason": "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": read, "output_tokens": written},
        }


def request_tokens(body):
    """Four a message, plus content, tool names and arguments, the system prompt and the tools."""
    tools = json.dumps(body["tools"], ensure_ascii=False) if body.get("tools") else None
    apart = _tokens([body.get("system"), body.get("instructions"), tools])
    return apart + sum(4 + _tokens(message) for message in _messages(body))


def _tokens(value):
    if isinstance(value, str):
        return _text_tokens(value)
    if isinstance(value, list):
        return sum(map(_tokens, value))
    if not isinstance(value, dict):
        return 0
    if value.get("type") in _MEDIA:
        return IMAGE_TOKENS
    given = value.get("input")
    given = json.dumps(given, ensure_ascii=False) if isinstance(given, dict) else given
    return _tokens([given, None if "role" in value else value.get("name"), *map(value.get, _TEXTS)])


@cache
def _text_tokens(text):
    return len(tiktoken.get_encoding("o200k_base").encode_ordinary(text))


def _messages(body):
    given = body.get("messages", body.get("input"))
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _is_from_model(item):
    return item.get("type", "").endswith(("_call", "reasoning"))


def _settle(waiting, call_id):
    if call_id not in waiting:
        raise Refused(f"The result {call_id} has no call before it.")
    waiting.remove(call_id)


def _check_answered(waiting):
    if waiting:
        raise Refused(f"The call {waiting[0]} has no result after it.")


def _check_end(messages):
    if not messages or messages[-1].get("role") == "assistant":
        raise Refused("The conversation must not be empty, or end on an assistant message.")


def _check_texts(content):
    for block in content if isinstance(content, list) else ():
        if block["type"] == "text" and not block["text"].strip():
            raise Refused("Text content blocks must be non-empty.")
        _check_texts(block.get("content"))


def _check_thinking(body, index, block):
    if block.get("signature") != _signature(body, index, block["thinking"]):
        raise Refused(f"messages.{index}: the thinking block is bound to a different conversation.")


def _marks(body):
    blocks = [b for message in body["messages"] for b in _blocks(message["content"])]
    blocks += [inner for block in blocks for inner in _blocks(block.get("content"))]
    marked = [body, *blocks, *_blocks(body.get("system")), *body.get("tools", ())]
    return sum(bool(each.get("cache_control")) for each in marked)


def _signature(body, index, thought):
    before = [
        {"content": body.get("system") or []},
        body.get("tools", []),
        body["messages"][:index],
    ]
    return _digest([_canonical(before), thought])


def _canonical(value):
    """Without cache marks and null fields, and with content always as blocks."""
    if isinstance(value, list):
        return list(map(_canonical, value))
    if not isinstance(value, dict):
        return value
    return {
        key: _canonical(_blocks(inner) if key == "content" else inner)
        for key, inner in value.items()
        if key != "cache_control" and inner is not None
    }


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _event(data):
    if isinstance(data, str):
        return f"data: {data}\n\n"
    name = f"event: {data['type']}\n" if "type" in data else ""
    return f"{name}data: {json.dumps(data)}\n\n"


def _chat_events(reply):
    (choice,) = reply["choices"]
    chunk = reply | {"object": "chat.completion.chunk", "usage": None}
    delta = dict(choice["message"])
    if calls := delta.get("tool_calls"):
        delta["tool_calls"] = [call | {"index": index} for index, call in enumerate(calls)]
    for change, reason in ((delta, None), ({}, choice["finish_reason"])):
        yield chunk | {"choices": [{"index": 0, "delta": change, "finish_reason": reason}]}
    yield chunk | {"choices": [], "usage": reply["usage"]}
    yield "[DONE]"


def _response_events(reply):
    started = reply | {"status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": started})]
    for index, item in enumerate(reply["output"]):
        events += ((kind, {"output_index": index} | rest) for kind, rest in _item_events(item))
    for number, (kind, rest) in enumerate([*events, ("completed", {"response": reply})]):
        yield {"type": f"response.{kind}", "sequence_number": number} | rest


def _item_events(item):
    empty = {key: value for key, value in (("content", []), ("arguments", "")) if key in item}
    yield "output_item.added", {"item": item | empty}
    if "arguments" in item:
        yield "function_call_arguments.delta", {"item_id": item["id"], "delta": item["arguments"]}
    for part in item.get("content", ()):
        place = {"item_id": item["id"], "content_index": 0}
        yield "content_part.added", place | {"part": part | {"text": ""}}
        yield "output_text.delta", place | {"delta": part["text"], "logprobs": []}
        yield "output_text.done", place | {"text": part["text"], "logprobs": []}
        yield "content_part.done", place | {"part": part}
    yield "output_item.done", {"item": item}


def _message_events(reply):
    yield {"type": "message_start", "message": reply | {"content": [], "stop_reason": None}}
    for index, block in enumerate(reply["content"]):
        texts = [key for key in ("text", "thinking", "signature") if key in block]
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in texts]
        empty = block | dict.fromkeys(texts, "")
        if "input" in block:
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            empty["input"] = {}
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": reply["usage"]}
    yield {"type": "message_stop"}

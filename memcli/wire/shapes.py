"""Refusing messages that are not of their style, before anything is recorded."""

from __future__ import annotations

from typing import Any

from memcli.errors import InvalidError
from memcli.wire.fields import Json
from memcli.wire.messages import blocks

_ROLES = {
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


def check_style(style: object) -> None:
    if not isinstance(style, str) or style not in _ROLES:
        raise InvalidError(f"{style!r} is not a style. Use one of: {', '.join(_ROLES)}.")


def check_message(body: Any, style: str | None, place: str) -> None:
    """Without a style, any provider's will do."""
    if cause := _fault(body, style):
        raise InvalidError(f"{place} {cause}.")


def _fault(body: Any, style: str | None) -> str | None:
    if not isinstance(body, dict):
        return f"must be a dict or an SDK's message, not {type(body).__name__}"
    if "choices" in body or body.get("object") == "response":
        return "is a whole response. Append its `choices[0].message`, or the items of its `output`"
    own = _style_of(body)
    if style and own and own != style:
        return f'is not of the style "{style}". For messages like it, pass style="{own}"'
    role = body.get("role")
    if role is None:
        return _lacks(body) if own == "responses" else 'has no "role"'
    if role not in (roles := _ROLES[style or "openai"]):
        return f"has the role {role!r:.40}. Use one of: {', '.join(roles)}"
    if role == "tool" and not isinstance(body.get("tool_call_id"), str):
        return 'is a result with no "tool_call_id"'
    return _content_fault(body) or _calls_fault(body)


def _style_of(body: Json) -> str | None:
    """The one style that has messages like this, if there is just one."""
    if "role" not in body:
        return "responses" if isinstance(body.get("type"), str) else None
    if body.get("tool_calls") or body["role"] in ("tool", "function"):
        return "openai"
    if blocks(body, "tool_use", "tool_result"):
        return "anthropic"
    return "responses" if blocks(body, "input_text", "output_text", "input_image") else None


def _content_fault(body: Json) -> str | None:
    content = body.get("content")
    if content is None:
        return None if body["role"] in ("assistant", "function") else 'has no "content"'
    if not isinstance(content, str | list):
        return f'must have text or a list as its "content", not {type(content).__name__}'
    for at, block in enumerate(content if isinstance(content, list) else ()):
        if not isinstance(block, dict | str):
            return f"must have a block at content[{at}], not {type(block).__name__}"
        if isinstance(block, dict) and (cause := _lacks(block)):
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


def _lacks(part: Json) -> str | None:
    kind = part.get("type", "")
    if not isinstance(kind, str):
        return 'has a "type" that is not text'
    missing = [key for key in _REQUIRED.get(kind, ()) if not isinstance(part.get(key), str)]
    return f'is a {kind} with no "{missing[0]}"' if missing else None

"""What went wrong with a peer, and whether it may have acted all the same."""

from __future__ import annotations

import re
from typing import Any

import httpx
from a2a.client.errors import A2AClientError
from a2a.utils import errors as a2a

from memcli.errors import MemcliError
from memcli.messages.fields import dig, objects

_LONGEST_CAUSE = 2000
# By name, since a user's client may be built on httpx or httpx2, whose classes are unrelated.
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol")
# These two come from a peer that had begun to work.
_CRASHES = (a2a.InternalError, a2a.InvalidAgentResponseError)
_BY_CODE = {str(code): kind for kind, code in a2a.JSON_RPC_ERROR_CODE_MAP.items()}
_BY_NAME = {kind.__name__: kind for kind in a2a.JSON_RPC_ERROR_CODE_MAP}
_KINDS = _BY_CODE | _BY_NAME | a2a.A2A_REASON_TO_ERROR


class PeerError(MemcliError):
    """A peer could not be reached, or did not do as it was asked."""


def cause_of(error: BaseException) -> str:
    """Return why a call failed, in a sentence. HTTP errors are reworded, as they quote the URL."""
    inner = error.__cause__ or error
    if answered := protocol_error(error):
        return f"The peer answered with an error: {str(answered)[:_LONGEST_CAUSE].rstrip('.')}."
    if isinstance(inner, httpx.HTTPStatusError):
        status = inner.response.status_code
        advice = " Check the credentials for its origin." if status in (401, 403) else ""
        return f"The peer answered HTTP {status} {httpx.codes.get_reason_phrase(status)}.{advice}"
    if _never_connected(inner):
        return f"Could not connect: {str(inner).rstrip('.') or 'timed out'}."
    if isinstance(error, TimeoutError) or isinstance(inner, httpx.TimeoutException):
        return "Timed out waiting for the peer."
    if isinstance(inner, httpx.RequestError):
        return f"The connection dropped: {str(inner).rstrip('.') or type(inner).__name__}."
    said = str(error)[:_LONGEST_CAUSE].rstrip(".")
    if isinstance(error, MemcliError):
        return f"{said}."
    return f"The peer's answer was not a result: {said}."


def was_refused(error: BaseException) -> bool:
    """Return whether it is certain that the peer did not take the request."""
    if blames_streaming(error):
        return False
    inner = error.__cause__
    if (response := getattr(inner, "response", None)) is not None:
        # A redirect can turn a POST that was taken into a GET that is not.
        return bool(response.is_client_error and response.request.method == "POST")
    if isinstance(error, A2AClientError):
        return _never_connected(inner)
    return isinstance(error, a2a.A2AError) and not isinstance(error, _CRASHES)


def protocol_error(error: BaseException) -> a2a.A2AError | None:
    """Return the A2A error that the peer answered with, if it did.

    Over HTTP+JSON the SDK takes a bare 404 for one, and misses those that a 0.3 peer sends.
    """
    if (response := _response_of(error)) is None:
        is_local = isinstance(error, A2AClientError)
        return error if isinstance(error, a2a.A2AError) and not is_local else None
    body = _json_of(response)
    said = dig(body, "error") or body
    message = str(dig(said, "message") or "")
    reasons = [detail.get("reason") for detail in objects(dig(said, "details"))]
    for name in map(str, (*reasons, dig(said, "code"), dig(said, "type"))):
        if name in _KINDS:
            return _KINDS[name](message or None)
    # Version 0.3 gives only a status and a message.
    if response.status_code == httpx.codes.NOT_IMPLEMENTED:
        return a2a.UnsupportedOperationError(message or None)
    if response.status_code == httpx.codes.NOT_FOUND and re.match(r"(?i)task\b", message):
        return a2a.TaskNotFoundError(message)
    return None


def _has_no_route(error: BaseException) -> bool:
    """Return whether a web server turned the call away for its path, so that no agent saw it."""
    response = _response_of(error)
    if response is None or protocol_error(error):
        return False
    # After a 303, the 404 is for the page about a request that was taken.
    same_call = all(hop.request.method == response.request.method for hop in response.history)
    return same_call and response.status_code in (404, 405)


def is_wrong_dialect(error: BaseException) -> bool:
    """Return whether the peer said that it has no such path, method or version."""
    lacking = a2a.MethodNotFoundError | a2a.VersionNotSupportedError
    return _has_no_route(error) or isinstance(protocol_error(error), lacking)


def lacks_streaming(error: BaseException) -> bool:
    """Return whether a call for a stream failed in a way that any other such call would too."""
    response = _response_of(error)
    return (
        is_wrong_dialect(error)
        or blames_streaming(error)
        or isinstance(protocol_error(error), a2a.UnsupportedOperationError)
        or (response is not None and response.is_server_error and not protocol_error(error))
    )


def blames_streaming(error: BaseException) -> bool:
    """Return whether the peer's error speaks of streaming. It may have acted before it said so."""
    return bool(re.search(r"(?i)\bstreaming\b", str(protocol_error(error))))


def may_pass(error: BaseException) -> bool:
    """Return whether the peer is busy or out of reach, so that asking again later may work."""
    if (response := _response_of(error)) is not None:
        return response.status_code in (408, 429, 500, 502, 503, 504)
    passing = httpx.TransportError | TimeoutError | a2a.InternalError
    return isinstance(error, passing) or isinstance(error.__cause__, passing)


def retry_after(error: BaseException) -> float:
    """Return the seconds that the peer asked us to wait, or 0."""
    response = _response_of(error)
    asked = response.headers.get("retry-after", "") if response is not None else ""
    return float(asked) if asked.isdecimal() else 0


def _response_of(error: BaseException) -> httpx.Response | None:
    inner = error.__cause__
    return inner.response if isinstance(inner, httpx.HTTPStatusError) else None


def _json_of(response: httpx.Response) -> Any:
    try:
        return response.json()
    except (ValueError, RecursionError, httpx.StreamError):
        return None


def _never_connected(error: BaseException | None) -> bool:
    return type(error).__name__ in _NEVER_CONNECTED

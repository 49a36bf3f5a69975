"""What went wrong with a peer, and whether it may have acted all the same."""

from __future__ import annotations

import httpx
from a2a.client.errors import A2AClientError
from a2a.utils import errors as a2a

from memcli.errors import MemcliError

_METHOD_NOT_FOUND = -32601
_LONGEST_CAUSE = 2000
# By name, since a user's client may be built on httpx or httpx2, whose classes are unrelated.
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout", "UnsupportedProtocol")
# These two come from a peer that had begun to work.
_CRASHES = (a2a.InternalError, a2a.InvalidAgentResponseError)


class PeerError(MemcliError):
    """A peer could not be reached, or did not do as it was asked."""


def cause_of(error: BaseException) -> str:
    """Why a call failed, in a sentence. HTTP errors are reworded, as theirs quote the URL."""
    inner = error.__cause__ or error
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
    if isinstance(error, a2a.A2AError) and not isinstance(error, A2AClientError):
        return f"The peer answered with an error: {said}."
    return f"The peer's answer was not a result: {said}."


def was_refused(error: BaseException) -> bool:
    """Whether it is certain that the peer did not take the request."""
    inner = error.__cause__
    if (response := getattr(inner, "response", None)) is not None:
        # A redirect can turn a POST that was taken into a GET that is not.
        return bool(response.is_client_error and response.request.method == "POST")
    if isinstance(error, A2AClientError):
        return _never_connected(inner)
    return isinstance(error, a2a.A2AError) and not isinstance(error, _CRASHES)


def is_wrong_dialect(error: BaseException) -> bool:
    """Whether the peer said that it has no such method or version, and so did nothing."""
    if isinstance(inner := error.__cause__, httpx.HTTPStatusError):
        try:
            return bool(inner.response.json()["error"]["code"] == _METHOD_NOT_FOUND)
        except (ValueError, LookupError, TypeError):
            return False
    return isinstance(error, a2a.MethodNotFoundError | a2a.VersionNotSupportedError)


def _never_connected(error: BaseException | None) -> bool:
    return type(error).__name__ in _NEVER_CONNECTED

"""Cline: a session's `ID.messages.json`, or an older task's `api_conversation_history.json`."""

from __future__ import annotations

from collections.abc import Sequence

from memcli.messages.chat import read_message
from memcli.messages.content import Json, dig, word
from memcli.messages.usage import added, as_count
from memcli.traces.conversations import Conversation, Layout, Reply, list_under
from memcli.traces.counting import tell_request
from memcli.traces.feeding import heads
from memcli.traces.format import Format, Record
from memcli.traces.readers.cline import sessions, tasks


def detect(head: Sequence[Record]) -> bool:
    return any(map(sessions.is_session, heads(head))) or tasks.is_task(_LAYOUT.sample(head))


def _read_message(run: Conversation, message: Json) -> None:
    role, is_session = word(message["role"]), "sessionId" in run.document
    if is_session and run.is_empty:
        sessions.begin(run)
    run.at(message.get("ts"))
    if role == "user":
        (sessions.read_user if is_session else tasks.read_user)(run, message)
    elif role == "assistant":
        (sessions.read_reply if is_session else tasks.read_reply)(run, message)
        _count(run, message)
    else:
        read_message(run, message)


def _count(run: Conversation, message: Json) -> None:
    """Where a session's earlier replies in a turn have no counts, the last has the turn's total."""
    run.replies.append(Reply(run.last))
    model = dig(message, "modelInfo", "id") or dig(message, "modelInfo", "modelId")
    metrics, identity = message.get("metrics"), (message.get("id"), message.get("ts"))
    cost, calls = dig(metrics, "cost"), len(run.replies) if "sessionId" in run.document else 1
    tell_request(run, metrics, model, spelling=_counts, identity=identity, cost=cost, calls=calls)
    if metrics:
        run.replies.clear()


def _counts(metrics: Json) -> Json:
    if tokens := metrics.get("tokens"):  # A task's, where `cached` is reads and writes together.
        asked = added(tokens.get("prompt"), tokens.get("cached"))
        counts = asked, tokens.get("cached"), tokens.get("completion")
        return dict(zip(("input_tokens", "cached_tokens", "output_tokens"), counts, strict=True))
    asked = metrics.get("inputTokens")
    read, written = metrics.get("cacheReadTokens"), metrics.get("cacheWriteTokens")
    is_apart = (as_count(asked) or 0) < added(0, read, written)
    return {
        "input_tokens": added(asked, read, written) if is_apart else asked,
        "cached_tokens": read,
        "cache_write_tokens": written,
        "output_tokens": metrics.get("outputTokens"),
    }


_LAYOUT = Layout(lambda document: list_under(document, "messages"), _read_message, tasks.finish)
FORMAT = Format("cline", detect, _LAYOUT.read)

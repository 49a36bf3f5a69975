"""The clients' events that run the hook, and what one of them says. This loads quickly."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from memcli.integrations.hooks import HookError
from memcli.integrations.hooks.clients import CLAUDE_CODE, CODEX, Client
from memcli.system.locations import cache_folder, create_private, expanded


class Trigger(NamedTuple):
    """An event that `hook install` registers the hook for."""

    event: str
    matcher: str
    clients: tuple[Client, ...]


START = Trigger("SessionStart", "startup|clear", (CLAUDE_CODE, CODEX))
NO_START = "--no-start"
"""The option in a hook's command that says that its user has left `START` out."""
TRIGGERS = (
    Trigger("SessionStart", "compact", (CLAUDE_CODE, CODEX)),
    # Claude Code has its summary written by a sub-agent of no type, just before SessionStart.
    Trigger("SubagentStop", "^$", (CLAUDE_CODE,)),
    START,
)

_ID = re.compile(r"[\w.:@-]{1,200}")
_ANALYSIS = re.compile(r"<analysis>.*?</analysis>", re.DOTALL)


class Event:
    """The JSON object that a client gives its hook."""

    def __init__(self, given: bytes) -> None:
        try:
            fields = json.loads(given)
        except (ValueError, RecursionError):
            fields = None
        if not isinstance(fields, dict):
            raise HookError("The input is not a JSON object." if given else "There was no input.")
        self._fields: dict[str, Any] = fields
        self.name = fields.get("hook_event_name")
        self.session_id = safe_id(fields.get("session_id"))
        self.folder = Path(str(fields.get("cwd", "")))
        self.follows_compaction = (self.name, fields.get("source")) == ("SessionStart", "compact")
        self.is_start = self.name == START.event and fields.get("source") in ("startup", "clear")

    @property
    def transcript(self) -> Path:
        """The session's transcript. For a sub-agent, Claude Code names its parent's."""
        given = self._fields.get("transcript_path")
        if not given or not isinstance(given, str):
            raise HookError("The input has no transcript_path.")
        return expanded(given)

    @property
    def agent_id(self) -> str | None:
        given = self._fields.get("agent_id")
        if given and not safe_id(given):
            raise HookError("The input's agent_id is not an id.")
        return safe_id(given)

    @property
    def summary(self) -> str | None:
        """The summary, if a sub-agent that stopped wrote one for a compaction.

        It is what Claude Code goes on with, which lacks the model's notes in `<analysis>`.
        """
        said = self._fields.get("last_assistant_message")
        if self._fields.get("agent_type") or not isinstance(said, str):
            return None
        _, opened, rest = _ANALYSIS.sub("", said, count=1).partition("<summary>")
        return rest.replace("</summary>", "", 1).strip() if opened else None


class Answer(NamedTuple):
    """The hook's answer to an event. `output` is what it prints for the client."""

    client: Client | None
    brief: str = ""
    """The text for the agent: a brief, or what a new session opens with."""
    remark: str = ""
    """What `doctor` should add: why there is no brief, or what it lacked."""

    @property
    def output(self) -> str:
        said = {"hookEventName": "SessionStart", "additionalContext": self.brief}
        return json.dumps({"hookSpecificOutput": said}) + "\n" if self.brief else ""


@contextmanager
def in_turn(event: Event) -> Iterator[bool]:
    """Wait for any other run of the hook on this agent, and yield whether there was none.

    A client starts all of an event's hooks at once, such as the user's and the project's.
    """
    is_first = True
    with ExitStack() as held:
        if sys.platform != "win32":
            import fcntl

            own = event.session_id if event.is_start else str(event.transcript)
            agent = json.dumps([own, event.agent_id]).encode()
            path = cache_folder() / f"hook-{hashlib.sha256(agent).hexdigest()[:16]}.lock"
            with suppress(OSError):  # A brief too many is better than none.
                create_private(path)
                lock = held.enter_context(path.open("rb"))
                try:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    is_first = False
                    fcntl.flock(lock, fcntl.LOCK_EX)
                held.callback(path.unlink, missing_ok=True)
        yield is_first


def safe_id(value: object) -> str | None:
    """Return the value if it is an id that is safe in a file pattern."""
    return value if isinstance(value, str) and _ID.fullmatch(value) else None

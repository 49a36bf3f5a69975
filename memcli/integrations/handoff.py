"""A session's handoff as its reader gets it, and a thread of Codex that begins with one."""

from __future__ import annotations

import json
import shlex
import subprocess
from pathlib import Path
from typing import Any
from uuid import UUID

from memcli import __version__
from memcli.analysis.brief.handoff import write_handoff
from memcli.errors import InvalidError
from memcli.integrations.hooks.clients import Client
from memcli.integrations.hooks.install import lookup_tool
from memcli.session.catalog import Catalog
from memcli.session.listing import agent_of, folder_to_work_in, short_ids
from memcli.session.session import Session
from memcli.system.locations import default_database, expanded
from memcli.text.masking import redact
from memcli.values import local


def handoff_text(catalog: Catalog, session: Session, to: Client | None = None) -> str:
    """Return the handoff for a client, by default the session's own. It may be empty."""
    info, log = session.info(), session.state()
    id = short_ids(catalog.every()).get(info.name, info.name)
    times = [step.timestamp for step in log.conversation() if step.timestamp]
    facts = [agent_of(info), *(f"until {local(time):%Y-%m-%d %H:%M}" for time in times[-1:])]
    facts += [f"on branch {info.branch}"] * bool(info.branch)
    folder = folder_to_work_in(info)
    # The tools reach another session only from within its project.
    if folder and lookup_tool(to.format if to else info.format, catalog.file, Path(folder)):
        lookup = f'For more, call get_tool_result with an id as "{id}:TR-4", or search_memory with'
        lookup += ' scope="project".'
    else:
        where = ["-s", id]
        if catalog.file and catalog.file != expanded(default_database()):
            where += ["--db", str(catalog.file.absolute())]
        lookup = f"For more, run `memcli task ID {shlex.join(where)}`, or `search WORDS` likewise."
    return write_handoff(log, f"Session {id}: {', '.join(facts)}", redact(lookup))


def new_codex_thread(codex: Path, folder: str | None, text: str) -> str:
    """Have `codex app-server` store a new thread that holds a text, and return its id.

    No model is called, and the thread has the user's own settings.
    """
    pipe, command = subprocess.PIPE, [str(codex), "app-server"]
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    try:
        with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe) as server:
            _ask(server, "initialize", clientInfo={"name": "memcli", "version": __version__})
            thread = str(UUID(_ask(server, "thread/start")["thread"]["id"]))
            _ask(server, "thread/inject_items", threadId=thread, items=[item])
    except (OSError, ValueError, LookupError, TypeError) as error:
        advice = "Update Codex, or paste what this prints without --to."
        raise InvalidError(f"`codex app-server` took no handoff: {error}. {advice}") from None
    return thread


def _ask(server: subprocess.Popen[bytes], method: str, **params: object) -> Any:
    """Make a JSON-RPC call, and return its result. Notifications are passed over."""
    assert server.stdin
    assert server.stdout
    server.stdin.write(json.dumps({"id": method, "method": method, "params": params}).encode())
    server.stdin.write(b"\n")
    server.stdin.flush()
    for answer in map(json.loads, server.stdout):
        if "id" in answer and answer["id"] == method:
            if "error" in answer:
                raise ValueError(answer["error"]["message"])
            return answer["result"]
    raise ValueError("it ended without an answer")

"""Starting Claude Code or Codex in the user's terminal: with a handoff, or to resume a session.

A handoff goes to the client's standard input. Other users can read a command line, and on Windows
a client from npm is a `.cmd` file, whose arguments a shell would read.
"""

from __future__ import annotations

import re
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import typer

from memcli.cli.env import Env
from memcli.cli.output import notice
from memcli.errors import InvalidError, NotFoundError
from memcli.integrations.handoff import handoff_text, new_codex_thread
from memcli.integrations.hooks.clients import CLIENTS, CODEX
from memcli.messages.content import HANDOFF_END
from memcli.session.listing import folder_to_work_in, resume_arguments
from memcli.session.session import Session

_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\S)")
"""Claude Code attaches the file that a prompt names as `@path`, even in a quoted line."""


def hand_off(env: Env, session: Session, to: str) -> None:
    """Run a new session of a client, which begins with this session's handoff."""
    client = CLIENTS[to]
    if not (text := handoff_text(env.catalog, session, client)):
        raise InvalidError(f"Session {session.name!r} has nothing to hand over.")
    if not sys.stdout.isatty():
        raise InvalidError(f"{client.title} needs a terminal. Without --to, this prints the text.")
    folder = _folder(session)
    if client is CODEX:
        # Its screen takes no standard input. The handoff's last line, as a prompt, sets it going.
        thread = new_codex_thread(_program("codex"), folder, text)
        _run(["codex", "resume", thread, HANDOFF_END], folder)
    else:
        _run(["claude"], folder, _MENTION.sub(r"\\@", text))


def resume(env: Env, session: Session) -> None:
    """Reopen a session in its own client."""
    info = session.info()
    if not (arguments := resume_arguments(info, env.catalog.files().get(info.source))):
        raise InvalidError(f"No client can resume session {session.name!r}.")
    _run(arguments, _folder(session))


def _folder(session: Session) -> str | None:
    """Return where to start a client, and say so if that is not where the session ran."""
    info = session.info()
    if (folder := folder_to_work_in(info)) != info.folder or not folder:
        why = f"{info.folder!r} is gone" if info.folder else "The session names no folder"
        notice(f"{why}, so this starts {f'in its project, {folder!r}' if folder else 'here'}.")
    return folder


def _program(name: str) -> Path:
    if not (found := shutil.which(name)):
        raise NotFoundError(f"There is no `{name}` on the PATH. Is it installed?")
    return Path(found).absolute()


def _run(arguments: Sequence[str], folder: str | None, text: str = "") -> None:
    """Run a client to its end, with a text as its input. Exit with it if it fails."""
    name, *rest = arguments
    command = [str(_program(name)), *rest]
    before = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is the client's to handle.
    try:
        done = subprocess.run(command, cwd=folder, input=text.encode() or None, check=False)
    except OSError as error:
        raise InvalidError(f"Cannot start `{name}`: {error}") from None
    finally:
        signal.signal(signal.SIGINT, before)
    if done.returncode:
        raise typer.Exit(max(done.returncode, 1))

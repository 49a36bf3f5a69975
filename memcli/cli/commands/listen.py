"""Commands that serve the session as an A2A agent."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import parsed
from memcli.cli.output import notice, one_line, say
from memcli.errors import InvalidError
from memcli.memory import Memory
from memcli.steps import TaskStep
from memcli.text.units import parse_duration

_background: dict[str, ExitStack] = {}
"""What ends each listener of the REPL, by its URL."""


@command("listen", ["listen", "listen --port 9000 --exec 'tr a-z A-Z'"])
def listen(
    env: Env,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")
    ] = 8765,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback lets other machines in.")
    ] = "127.0.0.1",
    line: Annotated[
        str | None,
        typer.Option(
            "--exec",
            metavar="COMMAND",
            help="Answer with this shell command's output. It gets the request on standard input.",
        ),
    ] = None,
    token: Annotated[
        str | None,
        typer.Option(
            "--token",
            metavar="TOKEN",
            help="A bearer token of your own for callers to send. Default: MEMCLI_LISTEN_TOKEN.",
        ),
    ] = None,
    no_token: Annotated[
        bool,
        typer.Option("--no-token", help="Let every user and program on this machine call."),
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="TIME", help="How long a command may run: 90s, 30m or none.")
    ] = "10m",
    max_running: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many commands may run at once.")
    ] = 8,
    max_output: Annotated[
        int, typer.Option(min=1, metavar="BYTES", help="How much a command may print.")
    ] = 1_000_000,
) -> None:
    """Serve this session as an A2A agent. Incoming tasks go to the history.

    Callers need a token. It is saved in a file that only you can read, where `send` finds it.
    """
    from memcli.integrations.a2a.command import Command
    from memcli.integrations.a2a.server import Listener

    time_limit = parsed("--timeout", parse_duration, timeout)
    if line is not None and not line.strip():
        raise typer.BadParameter("The command is empty.", param_hint="--exec")
    if token and no_token:
        raise typer.BadParameter("Give only one of --token and --no-token.")
    token = token or os.environ.get("MEMCLI_LISTEN_TOKEN")
    env.leave_imported_session()
    if env.session.info().imported:
        raise InvalidError(
            f"{env.session.name!r} was imported, so it takes no tasks. Name another."
        )
    with ExitStack() as resources:
        listener = Listener(
            resources.enter_context(Memory(env.path, env.session.name, encoding=env.encoding)),
            host,
            port,
            command=Command(line, time_limit, max_output, max_running) if line else None,
            token=token,
            no_token=no_token,
            report=(lambda _: None) if env.shell.in_repl else _report,
        )
        resources.callback(listener.close)
        if no_token:
            access = "There is no token, so every user and program on this machine can call."
        elif token:
            access = "Other clients must send the bearer token that you chose."
        else:
            access = (
                f"{env.typed('send')} finds the token by itself."
                f" Other clients must send the bearer token in {listener.token_file.path}"
            )
        if env.shell.in_repl:
            _background[listener.url] = env.shell.resources.enter_context(resources.pop_all())
            _background[listener.url].callback(_background.pop, listener.url)
            _announce(env, listener.url, access, "`:stop`")
            return
        _interrupt_on_signals(resources)
        with suppress(KeyboardInterrupt):
            _announce(env, listener.url, access, "Ctrl-C")
            listener.wait()


@command("stop", ["stop"], hidden=True)
def stop(env: Env) -> None:
    """Stop listening, and cancel the commands that still run."""
    if not _background:
        raise InvalidError(f"Nothing is listening here. {env.typed('listen')} starts.")
    for url, resources in list(_background.items()):
        resources.close()
        say(f"Stopped listening on {url}")


def _interrupt_on_signals(resources: ExitStack) -> None:
    # Commands run in groups of their own, which would outlive a listener that simply died.
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            before = signal.signal(number, signal.default_int_handler)
            resources.callback(signal.signal, number, before)


def _announce(env: Env, url: str, access: str, how_to_stop: str) -> None:
    say(f"Listening on {url}")
    sys.stdout.flush()
    notice(access)
    notice(f"Tasks go to the history of session {env.session.name!r}. {how_to_stop} ends it.")


def _report(step: TaskStep) -> None:
    notice(f"{step.handle} {step.state}: {one_line(step.request, 60)}")

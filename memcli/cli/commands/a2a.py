"""Commands that send and receive tasks over A2A. The SDK is imported only when used."""

from __future__ import annotations

import os
import signal
import sys
from contextlib import ExitStack, suppress
from typing import Annotated, Any

import typer

from memcli.cli import live
from memcli.cli.app import command
from memcli.cli.env import Env, PeerConnection
from memcli.cli.options import Id, JsonOption, parsed
from memcli.cli.output import complain, notice, one_line, paged, print_json, say, write
from memcli.cli.views.tasks import task_json
from memcli.errors import InvalidError
from memcli.integrations.a2a import credentials, tasks
from memcli.messages.a2a import WAITING_STATES
from memcli.steps import DelegationStep, TaskStep
from memcli.text.units import parse_duration

_FIRST_ANSWER_SECONDS = 30.0

Url = Annotated[str, typer.Argument(metavar="URL", help="The agent, or its card.")]
RequestArgument = Annotated[str, typer.Argument(metavar="TEXT", help="What to ask.")]
Headers = Annotated[
    list[str] | None,
    typer.Option(
        "--header",
        "-H",
        metavar="'NAME: VALUE'",
        help="An HTTP header, sent only to this agent and never stored.",
    ),
]
Wait = Annotated[bool, typer.Option("--wait", help="Until the task ends, or asks for something.")]
Timeout = Annotated[
    str | None,
    typer.Option(metavar="TIME", help="Such as 90s or none. Default: 30s, or none with --wait."),
]


_background: dict[str, ExitStack] = {}
"""What ends each listener of the REPL, by its URL."""


@command(
    "send",
    [
        'send http://127.0.0.1:8765 "Weather in Oslo?" --wait',
        "send http://127.0.0.1:8765 Celsius --task TR-1",
        "send http://127.0.0.1:8765 - < request.txt",
    ],
)
def send(
    env: Env,
    url: Url,
    text: RequestArgument,
    wait: Wait = False,
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="Answer this task, which asked for input.")
    ] = None,
    continued: Annotated[
        bool, typer.Option("--continue", help="Go on with the latest conversation with this agent.")
    ] = False,
    context: Annotated[
        str | None, typer.Option(metavar="ID", help="Go on with the conversation of this id.")
    ] = None,
    headers: Headers = None,
    timeout: Timeout = None,
    as_json: JsonOption = False,
) -> None:
    """Send a request to an A2A agent. It is stored first, and never sent twice."""
    if sum(map(bool, (task, continued, context))) > 1:
        raise typer.BadParameter("Give only one of --task, --continue and --context.")
    seconds = _seconds(timeout, wait)
    url = _with_credentials(env, url, headers)
    if text == "-" and not env.shell.in_repl:
        text = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    env.leave_imported_session()
    asking = tasks.open_task(env.session, task) if task else None
    if asking and asking.peer != url:
        raise InvalidError(f"{asking.handle} was sent to {asking.peer}, not to {url}.")
    if continued:
        context = next(filter(None, map(tasks.context_of, tasks.asked_of(env.session, url))), None)
        if context is None:
            notice(f"This session has no conversation with {url}, so one begins.")
    _deliver(env, PeerConnection(url, context), text, asking, wait, seconds, as_json)


@command("remote", ["remote what's new?", "remote --wait what's new?"], hidden=True)
def remote(
    env: Env,
    text: RequestArgument,
    wait: Wait = False,
    new: Annotated[bool, typer.Option("--new", help="Begin a new conversation.")] = False,
    timeout: Timeout = None,
    as_json: JsonOption = False,
) -> None:
    """Ask the connected agent, or answer its question. Options go before the text."""
    seconds, peer = _seconds(timeout, wait), _connection(env)
    env.leave_imported_session()
    if new:
        peer = env.shell.connection = PeerConnection(peer.url)
    _deliver(env, peer, text, _open_question(env, peer), wait, seconds, as_json)


@command("cancel", ["cancel TR-7"])
def cancel(
    env: Env,
    id: Id,
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="The agent that --header is for.")
    ] = None,
    headers: Headers = None,
    as_json: JsonOption = False,
) -> None:
    """Ask an agent to cancel a task that was sent to it."""
    task = tasks.open_task(env.session, id)
    if url:
        _with_credentials(env, url, headers)
    elif headers:  # A stored line may name any peer, so it must not choose where secrets go.
        raise InvalidError(f"Add --url to say whom --header is for. The task names {task.peer}.")
    from memcli.integrations.a2a import client

    _show(env, client.cancel(env.session, task, env.shell.keyring), as_json)


command("cancelTask", ["cancelTask TR-7"], hidden=True)(cancel)


@command("connect", ["connect http://127.0.0.1:8765"], hidden=True)
def connect(env: Env, url: Url, headers: Headers = None) -> None:
    """Choose the agent that :remote talks to."""
    if not env.shell.in_repl:
        raise InvalidError(f"Only the REPL stays connected. Try {env.typed('send URL TEXT')}.")
    from memcli.integrations.a2a import client

    url = _with_credentials(env, url, headers)
    name = client.read_card(url, env.shell.keyring).get("name", "an unnamed agent")
    env.shell.connection = PeerConnection(url)
    say(f"Connected to {one_line(name, 80)} at {url}.")


@command("disconnect", ["disconnect"], hidden=True)
def disconnect(env: Env) -> None:
    """End the conversation, and drop the credentials given for it."""
    url = _connection(env).url
    env.shell.keyring.drop(url)
    env.shell.connection = None
    say(f"Disconnected from {url}.")


@command("card", ["card", "card http://127.0.0.1:8765 --json"], hidden=True)
def card(
    env: Env,
    url: Annotated[
        str | None, typer.Argument(metavar="URL", help="Default: the connected agent.")
    ] = None,
    headers: Headers = None,
    as_json: JsonOption = False,
) -> None:
    """Show an agent's card: its name, address and skills."""
    url = _with_credentials(env, url or _connection(env).url, headers)
    from memcli.integrations.a2a import client

    found = client.read_card(url, env.shell.keyring)
    if as_json:
        print_json(found)
        return
    for label, value in _card_rows(found):
        if value:
            say(f"{label:<12}{one_line(value)}")


def _card_rows(card: dict[str, Any]) -> list[tuple[str, str]]:
    def joined(item: dict[str, str], *keys: str) -> str:
        return " · ".join(item[key] for key in keys if key in item)

    return [
        ("Name", joined(card, "name", "version")),
        ("About", joined(card, "description")),
        *(
            ("Interface", joined(each, "url", "protocolBinding", "protocolVersion"))
            for each in card.get("supportedInterfaces", ())
        ),
        ("Streaming", "yes" if card.get("capabilities", {}).get("streaming") else "no"),
        ("Security", ", ".join(card.get("securitySchemes", ()))),
        *(("Skill", joined(each, "name", "description")) for each in card.get("skills", ())),
    ]


def _seconds(timeout: str | None, wait: bool) -> float | None:
    if timeout is None:
        return None if wait else _FIRST_ANSWER_SECONDS
    limit = parsed("--timeout", parse_duration, timeout)
    return None if limit is None else limit.total_seconds()


def _with_credentials(env: Env, url: str, headers: list[str] | None) -> str:
    if credentials.lacks_origin():
        notice(f"Credentials in the environment are not sent without {credentials.ORIGIN}.")
    return env.shell.keyring.admit(url, headers or ())


def _connection(env: Env) -> PeerConnection:
    if env.shell.connection is None:
        raise InvalidError("No agent is connected. In the REPL, try `:connect URL`.")
    return env.shell.connection


def _open_question(env: Env, peer: PeerConnection) -> DelegationStep | None:
    """Return the connection's latest task, if its peer is now waiting for an answer."""

    def is_latest(task: DelegationStep) -> bool:
        return (task.peer, task.task_id) == (peer.url, peer.task_id)

    live.refresh(env, lambda task: is_latest(task) and task.state not in WAITING_STATES)
    latest = filter(is_latest, tasks.unfinished(env.session))
    return next((task for task in latest if task.state in WAITING_STATES), None)


def _deliver(
    env: Env,
    peer: PeerConnection,
    text: str,
    asking: DelegationStep | None,
    wait: bool,
    seconds: float | None,
    as_json: bool,
) -> None:
    if not text.strip():
        raise typer.BadParameter("There is nothing to send.", param_hint="TEXT")
    secrets = env.shell.keyring.for_url(peer.url)
    if asking:
        notice(f"Answering {asking.handle}, which asked: {one_line(asking.response or '', 120)}")
        task = tasks.store_answer(env.session, asking, text)
    else:
        if same := tasks.same_request(tasks.asked_of(env.session, peer.url), text):
            notice(
                f"Already asked of this peer as {_names(same)}, which is {same.state}."
                f" {env.typed(f'task {same.handle}')} shows it. Sending anyway."
            )
        task = tasks.store_request(env.session, peer.url, text, peer.context_id)
    from memcli.integrations.a2a.client import Delivery

    delivery = Delivery(env.session, task, secrets, notice, asking)
    try:
        delivery.run(text, wait=wait, seconds=seconds)
    finally:
        peer.context_id, peer.task_id = tasks.context_of(delivery.task), delivery.task.task_id
    task = delivery.task
    _show(env, task, as_json)
    if delivery.trouble or task.state in ("failed", "rejected"):
        complain(delivery.trouble or task.error or f"{task.handle} ended as {task.state}.")
        raise typer.Exit(1)


def _names(task: DelegationStep) -> str:
    return f"{task.handle} (task {one_line(task.task_id)})" if task.task_id else task.handle


def _show(env: Env, task: DelegationStep, as_json: bool) -> None:
    if as_json:
        print_json(task_json(task))
        return
    say(f"{_names(task)}: {task.state.capitalize()}")
    if task.response:
        with paged() as out:
            write(out, task.response)
    if task.state == "input-required":
        connected = env.shell.connection and env.shell.connection.task_id == task.task_id
        how = "remote TEXT" if connected else f"send {task.peer} TEXT --task {task.handle}"
        notice(f"Answer with {env.typed(how)}.")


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
    from memcli.integrations.a2a.command import AnsweringCommand
    from memcli.integrations.a2a.server import Listener
    from memcli.memory import Memory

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
        # In the REPL a listener outlasts this command, so it needs a connection of its own.
        listener = Listener(
            resources.enter_context(Memory(env.path, env.session.name, encoding=env.encoding)),
            host,
            port,
            command=AnsweringCommand(line, time_limit, max_output, max_running) if line else None,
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

"""A session served as an A2A agent, from a thread of its own."""

from __future__ import annotations

import asyncio
import errno
import logging
import os
import re
import socket
from threading import Event, Thread

import uvicorn
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.server.routes import create_jsonrpc_routes
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from starlette.applications import Starlette
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route
from starlette.types import ASGIApp

from memcli import __version__
from memcli.errors import InvalidError, MemcliError
from memcli.integrations.a2a.admission import CARD_PATHS, Admission, TokenFile, is_loopback
from memcli.integrations.a2a.answering import Answerer, Handler, Report
from memcli.integrations.a2a.received import ReceivedTasks
from memcli.integrations.a2a.running import Command
from memcli.memory import Memory, session_of

MAX_REQUEST_BYTES = 1_000_000

_GRACE_SECONDS = 2


class Listener:
    """Takes requests at `url` from when it is made until `close`. Port 0 is any free one.

    Callers need the token in `token_file`, or `token`. With `no_token`, they need neither.
    """

    def __init__(
        self,
        memory: Memory,
        host: str = "127.0.0.1",
        port: int = 0,
        *,
        command: Command | None = None,
        token: str | None = None,
        no_token: bool = False,
        report: Report = lambda _: None,
    ) -> None:
        token = None if no_token else token
        _check_access(host, token, no_token)
        self._socket = _bind(host, port)
        name = f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self._socket.getsockname()[1]}"
        self._name, self._no_token = f"memcli {memory.session}", no_token
        self.token_file = TokenFile(self.url)
        tasks = ReceivedTasks(session_of(memory), self.url)
        try:
            tasks.fail_abandoned()
            self._saved = None if no_token else self._save_token(is_needed=not token)
        except BaseException:
            self._socket.close()
            raise
        self._answerer = Answerer(tasks, command, report)
        self._handler = Handler(self._answerer, tasks, self._card(self.url))
        self._server = _server(Admission(self._app(), is_loopback(host), self._saved, token))
        self._closing, self._closed = Event(), Event()
        Thread(target=self._run, name="memcli-listen", daemon=True).start()

    def wait(self) -> None:
        """Block until it is closed."""
        self._closed.wait()

    def close(self) -> None:
        """Cancel running tasks and free the port. Closing again does nothing."""
        self._closing.set()
        self.wait()

    def _save_token(self, *, is_needed: bool) -> str | None:
        try:
            return self.token_file.create()
        except OSError as error:
            if not is_needed:
                return None
            raise MemcliError(
                f"Cannot save the token in {self.token_file.path}: {error.strerror}."
                " To use a token of your own instead, set MEMCLI_LISTEN_TOKEN."
            ) from None

    def _run(self) -> None:
        try:
            with self._socket:
                asyncio.run(self._serve())
        finally:
            self.token_file.remove(self._saved)
            self._closed.set()

    async def _serve(self) -> None:
        serving = asyncio.create_task(self._server.serve([self._socket]))
        serving.add_done_callback(lambda _: self._closing.set())
        while not self._closing.is_set():
            await asyncio.sleep(0.1)
        self._server.should_exit = True
        await self._answerer.stop()  # First, so that open streams hear how their tasks ended.
        await serving
        await self._answerer.stop()
        await self._handler.aclose()

    def _app(self) -> ASGIApp:
        routes = [Route(path, self._serve_card) for path in CARD_PATHS]
        routes += create_jsonrpc_routes(self._handler, "/", enable_v0_3_compat=True)
        return RequestBodyLimitMiddleware(Starlette(routes=routes), MAX_REQUEST_BYTES)

    async def _serve_card(self, request: Request) -> JSONResponse:
        # The address that the caller used is the one that it can reach, and trusts with a token.
        return JSONResponse(agent_card_to_dict(self._card(str(request.base_url))))

    def _card(self, url: str) -> AgentCard:
        does = "Records a request and answers it."
        card = AgentCard(
            name=self._name,
            description=does,
            version=__version__,
            supported_interfaces=[
                AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
                for version in ("1.0", "0.3")
            ],
            capabilities=AgentCapabilities(streaming=True),
            default_input_modes=["text/plain", "application/json"],
            default_output_modes=["text/plain"],
            skills=[AgentSkill(id="answer", name="Answer", description=does, tags=["text"])],
        )
        if not self._no_token:
            card.security_schemes["bearer"].http_auth_security_scheme.scheme = "Bearer"
            card.security_requirements.add().schemes["bearer"].SetInParent()
        return card


def _check_access(host: str, token: str | None, no_token: bool) -> None:
    if no_token and not is_loopback(host):
        raise InvalidError(
            f"Other machines could reach {host!r}, so listening there needs a token."
            " Leave out --no-token."
        )
    if token and not re.fullmatch(r"[!-~]+", token):
        raise InvalidError("A bearer token must be printable ASCII, with no spaces.")


def _bind(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        if host.lower() == "localhost":  # Whatever the resolver makes of that name.
            family, address = socket.AF_INET, ("127.0.0.1", port)
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        cause = "there is no such address"
    except OSError as error:
        cause = os.strerror(error.errno or 0).lower()
        if error.errno == errno.EADDRINUSE:
            cause = "it is in use. Choose another with --port, or any free one with --port 0"
    raise MemcliError(f"Cannot listen on port {port} of {host}: {cause}.")


def _server(app: ASGIApp) -> uvicorn.Server:
    # With no handler, Python prints a traceback for each bad request, whose sender is told anyway.
    for name in ("a2a", "uvicorn"):
        if not logging.getLogger(name).handlers:
            logging.getLogger(name).addHandler(logging.NullHandler())
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    return uvicorn.Server(config)

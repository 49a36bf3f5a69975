"""The one registry of commands, which the command line, the REPL, help and completion share."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, Any, NamedTuple, TypeVar, cast

import typer
from typer.core import TyperCommand, TyperGroup

from memcli import __version__
from memcli.cli.env import Env, Shell
from memcli.cli.options import At, Db, Encoding, NoRefresh, SessionName
from memcli.cli.output import complain, progress
from memcli.errors import MemcliError
from memcli.system.locations import is_set
from memcli.system.progress import shown_by

F = TypeVar("F", bound=Callable[..., None])
C = TypeVar("C", TyperCommand, TyperGroup)

_INTERRUPTED = 130
_HELP = ["-h", "--help"]
GROUPS = {
    "Every day": "import sessions usage savings search browse why handoff hook",
    "Read a session": "use show log replay report export",
    "What it forgot": "compactions brief repeats links statements",
    "What it asked": "memory task memoryTask history add limits",
    "Within a budget": "fit compare context diff compress expand pin note mcp",
    "Time travel": "goto next prev",
    "A2A agents": "send connect remote card disconnect cancel cancelTask listen stop",
    "Housekeeping": "doctor forget statusline repl",
}
"""How help lists the commands: by what people come to do."""
_MODULES = {
    "a2a": "send remote cancel cancelTask connect disconnect card listen stop",
    "brief": "brief handoff",
    "compactions": "compactions",
    "context": "context compress expand pin compare mcp",
    "export": "show export report",
    "fit": "fit",
    "hook": "hook statusline",
    "housekeeping": "doctor forget limits",
    "imports": "import replay",
    "note": "note",
    "repeats": "repeats links",
    "savings": "savings",
    "search": "search",
    "sessions": "sessions use browse",
    "statements": "statements",
    "tasks": "memory task memoryTask history log add",
    "travel": "goto next prev diff repl",
    "usage": "usage",
    "why": "why",
}
"""Where in `cli/commands/` each command is, so that running one loads no other."""
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names.split()}
_GROUP_OF = {name: group for group, names in GROUPS.items() for name in names.split()}


def _examples(lines: Sequence[str]) -> str:
    return "Examples:\n\n" + "\n".join(f"  memcli {line}".rstrip() for line in lines)


app = typer.Typer(
    name="memcli",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": _HELP},
    epilog=_examples(["import", "savings --all", "browse --follow", "replay sample:two-agents"]),
)


class _Declared(NamedTuple):
    """A command, as `@command` was told of it."""

    function: Callable[..., None]
    examples: Sequence[str]
    hidden: bool
    reads: bool
    supports_at: bool


_declared: dict[str, _Declared] = {}


def command(
    name: str,
    examples: Sequence[str],
    *,
    hidden: bool = False,
    reads: bool = False,
    supports_at: bool = False,
) -> Callable[[F], F]:
    """Register a function whose first parameter is an `Env`, and give it the common options.

    A command that only `reads` takes the start of a name in `--session`. One that `supports_at`
    only reads too. It gets `--at`, and sees its session as of that step or of the cursor.
    """

    def register(function: F) -> F:
        _declared[name] = _Declared(function, examples, hidden, reads or supports_at, supports_at)
        return function

    return register


@cache
def _build(name: str) -> TyperCommand:
    """Import a command's module, and make the command of its function."""
    import_module(f"memcli.cli.commands.{_MODULE_OF[name]}")
    function, examples, hidden, reads, supports_at = _declared[name]

    def invoke(
        ctx: typer.Context,
        at: At = None,
        db: Db = None,
        session: SessionName = None,
        encoding: Encoding = None,
        no_refresh: NoRefresh = False,
        **own: Any,
    ) -> None:
        env = Env(ctx.obj, db, session, encoding, reads=reads, supports_at=supports_at, at=at)
        env.refreshes &= not no_refresh
        with env:
            _guarded(function, env, **own)

    context, at, *common, _ = inspect.signature(invoke, eval_str=True).parameters.values()
    _, *parameters = inspect.signature(function, eval_str=True).parameters.values()
    parameters += [at] if supports_at else []
    merged = [p.replace(kind=p.KEYWORD_ONLY) for p in (context, *parameters, *common)]
    invoke.__signature__ = inspect.Signature(merged)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in merged}
    alone = typer.Typer(add_completion=False)
    alone.command(
        name,
        help=inspect.getdoc(function),
        epilog=_examples(examples),
        rich_help_panel=_GROUP_OF[name],
        hidden=hidden,
    )(invoke)
    return _with_plain_flags(cast(TyperCommand, typer.main.get_command(alone)))


class _Commands(Mapping[str, TyperCommand]):
    """The commands by name, in the order of help. Each is loaded when it is first asked for."""

    def __getitem__(self, name: str) -> TyperCommand:
        return _build(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_GROUP_OF)

    def __len__(self) -> int:
        return len(_GROUP_OF)


def _with_plain_flags(command: C) -> C:
    """Keep help from saying <bool>, as if a flag took a value."""
    for parameter in command.get_params(typer.Context(command, help_option_names=_HELP)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = " "
    return command


def _guarded(function: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """Run a command, and turn each expected failure into a message and an exit status."""
    try:
        with shown_by(progress):
            function(*args, **kwargs)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head` has all that it wants.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except MemcliError as error:
        complain(str(error))
        raise typer.Exit(1) from None
    except OSError as error:
        complain(f"{error.filename or 'Input or output'}: {error.strerror or error}.")
        raise typer.Exit(1) from None
    except MemoryError as error:
        error.__traceback__ = error.__context__ = None  # Their frames hold what filled the memory.
        complain("This command ran out of memory. Give it more, or use a smaller session.")
        raise typer.Exit(1) from None


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"memcli {__version__}")
        raise typer.Exit


@app.callback(invoke_without_command=True)
def _root(
    ctx: typer.Context,
    db: Db = None,
    session: SessionName = None,
    encoding: Encoding = None,
    no_refresh: NoRefresh = False,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """See what your agent's memory cost and lost, and get it back.

    Start with `memcli import`. Commands then work on the latest session of your project.
    With no command, memcli opens its REPL.
    """
    shell: Shell = ctx.obj
    if not shell.in_repl:
        shell.db, shell.flagged = db, bool(session)
        shell.session = session or os.environ.get("MEMCLI_SESSION")
        shell.encoding = encoding or os.environ.get("MEMCLI_ENCODING")
        shell.refreshes = not (no_refresh or is_set("MEMCLI_NO_REFRESH"))
    if ctx.invoked_subcommand is None:
        raise typer.Exit(run(["repl"], shell, configured=True))


@cache
def registry() -> TyperGroup:
    """Return the `memcli` command, with all the others under it."""
    group = cast(TyperGroup, typer.main.get_command(app))
    group.commands = _Commands()  # type: ignore[assignment]
    return _with_plain_flags(group)


def load(arguments: Sequence[str]) -> None:
    """Load the command that a line seems to name, ahead of running it."""
    commands = registry().commands
    commands.get(next((word for word in arguments if word in _GROUP_OF), ""))


def run(arguments: Sequence[str], shell: Shell | None = None, *, configured: bool = False) -> int:
    """Run one command and return its exit status. A `configured` shell needs no root options."""
    target: Any = registry()
    name = "memcli"
    if configured:
        name, *arguments = arguments
        target, name = target.commands[name], f":{name}"
    try:
        target.main(arguments, prog_name=name, obj=shell or Shell())
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0

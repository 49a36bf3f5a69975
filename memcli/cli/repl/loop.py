"""Read a line, run it, and go on whatever happened."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from itertools import groupby

from rich.text import Text

from memcli.cli.app import run
from memcli.cli.env import Env, Shell
from memcli.cli.output import complain, console, say
from memcli.cli.repl.lines import (
    OWN_COMMANDS,
    arguments_of,
    command_name,
    commands,
    split_arguments,
)
from memcli.cli.views.table import print_wrapped
from memcli.errors import MemcliError


def run_repl(env: Env) -> None:
    shell = Shell(env.path, encoding=env.encoding, current=env.session.name)
    interactive = sys.stdin.isatty() and sys.stdout.isatty()
    lines: Iterable[str]
    if interactive:
        from memcli.cli.repl.prompt import typed_lines

        lines = typed_lines(shell)
    else:
        raw = iter(sys.stdin.buffer.readline, b"")
        lines = (line.decode("utf-8-sig", "replace") for line in raw)
    with shell.resources:
        for line in lines:
            if not _run_line(line.strip(), shell):
                break


def _run_line(line: str, shell: Shell) -> bool:
    """Run a line's command, and say whether to go on."""
    if not line or line.startswith("#"):
        return True
    word, rest = [*line.split(maxsplit=1), ""][:2]
    try:
        name = command_name(word)
        if name == "quit":
            return False
        if name == "help":
            _help(rest, shell)
        else:
            run([name, *split_arguments(commands()[name], rest)], shell, configured=True)
    except KeyboardInterrupt:
        say()
    except MemcliError as error:
        complain(str(error))
    except Exception as error:  # A bug of ours must not cost the user their session.
        complain(f"memcli failed unexpectedly: {error!r}. Please report this.")
    return True


def _help(topic: str, shell: Shell) -> None:
    if topic and (name := command_name(topic)) not in OWN_COMMANDS:
        run([name, "--help"], shell, configured=True)
        return
    rows: list[tuple[Text, str]] = []
    for panel, group in groupby(commands().values(), lambda each: each.rich_help_panel):
        rows.append((Text(panel, "bold"), ""))
        for each in group:
            usage = " ".join([each.name, *(argument.metavar for argument in arguments_of(each))])
            rows.append(_help_row(usage, each.help))
    rows += [(Text("REPL", "bold"), ""), *(_help_row(*each) for each in OWN_COMMANDS.items())]
    print_wrapped(console(), rows)
    say("Start with :replay FILE, then :memory. :help NAME shows a command's options.", "dim")


def _help_row(usage: str, text: str) -> tuple[Text, str]:
    # Alternatives, as in [SESSION|FILE]..., would widen the column for every row.
    short = re.sub(r"\w+\|", "", usage)
    return Text(f" :{short}", "cyan"), text.split("\n")[0].split(". ")[0].rstrip(".")

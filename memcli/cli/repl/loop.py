"""Read a line, run it, and go on whatever happened."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from memcli.cli.app import run
from memcli.cli.env import Env, Shell
from memcli.cli.output import complain, say
from memcli.cli.repl.help import print_every_command, print_overview
from memcli.cli.repl.lines import OWN_COMMANDS, command_name, commands, split_arguments
from memcli.errors import MemcliError


def run_repl(env: Env) -> None:
    shell = Shell(
        env.path, encoding=env.encoding, current=env.present.name, cursor=env.shell.cursor
    )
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
    line = line.removeprefix("memcli ")  # As the manual writes commands.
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
    if topic.lower() == "all":
        print_every_command()
    elif topic and (name := command_name(topic)) not in OWN_COMMANDS:
        run([name, "--help"], shell, configured=True)
    else:
        print_overview()

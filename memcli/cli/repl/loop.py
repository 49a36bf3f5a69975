"""The REPL's loop: read a line, run it or give help, and go on whatever happened."""

from __future__ import annotations

import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable

from rich.text import Text

from memcli.cli.app import run
from memcli.cli.env import Env, Shell
from memcli.cli.output import complain, console, paged, say
from memcli.cli.repl.lines import (
    OWN_COMMANDS,
    arguments_of,
    command_name,
    commands,
    split_arguments,
    usage_of,
)
from memcli.cli.views.table import print_wrapped
from memcli.errors import MemcliError

_NO_BREAK = "\N{NO-BREAK SPACE}"
_NARROWEST = 24


def run_repl(env: Env) -> None:
    """Run commands from the terminal or a pipe, until `:quit` or the end of input."""
    shell = Shell(env.path, encoding=env.encoding, refreshes=env.refreshes)
    shell.current, shell.cursor = env.present.name, env.shell.cursor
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
    except Exception as error:  # A bug in memcli must not cost the user their session.
        complain(f"memcli failed unexpectedly: {error!r}. Please report this.")
    return True


def _help(topic: str, shell: Shell) -> None:
    if topic.lower() == "all":
        _print_every_command()
    elif topic and (name := command_name(topic)) not in OWN_COMMANDS:
        run([name, "--help"], shell, configured=True)
    else:
        _print_overview()


def _print_overview() -> None:
    groups, out = _help_groups(), console()
    indent = max(map(len, groups)) + 2
    for group, usages in groups.items():
        words = "  ".join(usage.replace(" ", _NO_BREAK) for usage in usages)
        lines = textwrap.wrap(words, max(out.width - indent, _NARROWEST), break_on_hyphens=False)
        listed = Text(f"\n{' ' * indent}".join(lines).replace(_NO_BREAK, " "))
        listed.highlight_regex(r":\w+", "cyan")
        say(Text.assemble((group.ljust(indent), "bold"), listed))
    say("\nStart with :import, then :savings --all. :goto STEP shows a session as it was.", "dim")
    say(":help NAME explains a command, and :help all says what each one does.", "dim")


def _print_every_command() -> None:
    rows: list[tuple[Text, str]] = []
    for group, usages in _help_groups().items():
        rows.append((Text(group, "bold"), ""))
        rows += ((Text(f" {usage}", "cyan"), sentence) for usage, sentence in usages.items())
    with paged() as out:
        print_wrapped(out, rows)


def _help_groups() -> dict[str, dict[str, str]]:
    """For each group of commands, each one's usage and the first sentence of its help."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name, each in commands().items():
        usage = " ".join([f":{name}", *map(usage_of, arguments_of(each))])
        # Alternatives, as in [SESSION|FILE]..., would widen the column for every row.
        groups[each.rich_help_panel][re.sub(r"\w+\|", "", usage)] = _first_sentence(each.help)
    groups["REPL"] = {f":{name}": _first_sentence(text) for name, text in OWN_COMMANDS.items()}
    return groups


def _first_sentence(text: str) -> str:
    return text.split("\n")[0].split(". ")[0].rstrip(".")

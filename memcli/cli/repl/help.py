"""The REPL's list of commands: on one screen, or with a sentence for each."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict

from rich.text import Text

from memcli.cli.output import console, paged, say
from memcli.cli.repl.lines import OWN_COMMANDS, arguments_of, commands, usage_of
from memcli.cli.views.table import print_wrapped

_GLUE = "\N{NO-BREAK SPACE}"
_NARROWEST = 24


def print_overview() -> None:
    panels, out = _panels(), console()
    indent = max(map(len, panels)) + 2
    for panel, usages in panels.items():
        words = "  ".join(usage.replace(" ", _GLUE) for usage in usages)
        lines = textwrap.wrap(words, max(out.width - indent, _NARROWEST), break_on_hyphens=False)
        listed = Text(f"\n{' ' * indent}".join(lines).replace(_GLUE, " "))
        listed.highlight_regex(r":\w+", "cyan")
        say(Text.assemble((panel.ljust(indent), "bold"), listed))
    say("\nStart with :import, then :sessions. :goto STEP shows the session as it was.", "dim")
    say(":help NAME explains a command, and :help all says what each one does.", "dim")


def print_every_command() -> None:
    rows: list[tuple[Text, str]] = []
    for panel, usages in _panels().items():
        rows.append((Text(panel, "bold"), ""))
        rows += ((Text(f" {usage}", "cyan"), sentence) for usage, sentence in usages.items())
    with paged() as out:
        print_wrapped(out, rows)


def _panels() -> dict[str, dict[str, str]]:
    """By subject: how each command is typed, and the first sentence of its help."""
    panels: dict[str, dict[str, str]] = defaultdict(dict)
    for name, each in commands().items():
        usage = " ".join([f":{name}", *map(usage_of, arguments_of(each))])
        # Alternatives, as in [SESSION|FILE]..., would widen the column for every row.
        panels[each.rich_help_panel][re.sub(r"\w+\|", "", usage)] = _first_sentence(each.help)
    panels["REPL"] = {f":{name}": _first_sentence(text) for name, text in OWN_COMMANDS.items()}
    return panels


def _first_sentence(text: str) -> str:
    return text.split("\n")[0].split(". ")[0].rstrip(".")

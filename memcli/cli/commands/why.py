"""The command that starts from the symptom: "why did it forget this?"."""

from __future__ import annotations

from typing import Annotated

import typer

from memcli.analysis.why import Fate
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import JsonOption
from memcli.cli.output import one_line, paged, print_json
from memcli.cli.views.why import why_json, why_lines
from memcli.errors import NotFoundError
from memcli.session.why import explain
from memcli.system import shells

_LONGEST_PINNED = 1500
"""A pin takes the whole step. For a longer one, a note of the sentence leaves more room."""


@command("why", ['why "never edit the migrations"', "why ECONNRESET --at 120"], supports_at=True)
def why(
    env: Env,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="What the agent forgot, in about those words.")
    ],
    as_json: JsonOption = False,
) -> None:
    """Show why the agent forgot something: where it was said, and what dropped or kept it."""
    if not text.strip():
        raise typer.BadParameter("It is empty.", param_hint="TEXT")
    if not (found := explain(env.existing(), text)):
        raise NotFoundError(
            f"Nothing like that was said in session {env.short_id(env.current)!r}. An agent knows"
            " nothing of other sessions, nor all that its sub-agents saw:"
            f" {env.typed('search --all TEXT')} looks there."
        )
    if as_json:
        print_json(why_json(found))
        return
    with paged() as out:
        *story, last = why_lines(found, _how_to_keep(env, found.fate))
        out.print(*story, sep="\n")
        out.print(last, soft_wrap=True)  # Its commands are to be copied.


def _how_to_keep(env: Env, fate: Fate) -> str:
    step, absence = fate.origin.step, fate.origin.absence
    is_gone = absence and absence.why != "compaction"  # No pin brings such a step back.
    keep = f"pin {step.handle}"
    if is_gone or sum(map(len, step.parts)) > _LONGEST_PINNED:
        keep = f"note --pin {shells.quote(one_line(fate.origin.sentence, _LONGEST_PINNED))}"
    if not env.shell.in_repl:
        keep += f" -s {shells.quote(env.current)}"
    hook = ", in the hook's brief" if env.session.info().imported else ""
    return f"To keep it through every compaction{hook}:\n  {env.typed(keep).strip('`')}"

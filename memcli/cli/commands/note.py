"""The command that records a note, in a session or for every session of a project."""

from __future__ import annotations

from typing import Annotated

import typer

from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import JsonOption, StoreMasked
from memcli.cli.output import notice, print_json, say
from memcli.errors import InvalidError, NotFoundError
from memcli.integrations.hooks.clients import calling_client
from memcli.session import erase, watch
from memcli.steps import ScratchpadStep
from memcli.system.locations import always_masks, working_folder
from memcli.system.projects import project_of
from memcli.text.masking import redact
from memcli.text.units import plural


@command(
    "note",
    [
        'note "The backend is S3"',
        'note --pin "Budget is 900 EUR"',
        'note --pin --project "Never push to main"',
        "note --project",
    ],
)
def note(
    env: Env,
    text: Annotated[
        str | None, typer.Argument(metavar="TEXT", help="A fact, a plan or a rule.")
    ] = None,
    pinned: Annotated[bool, typer.Option("--pin", help="Keep it in every context.")] = False,
    for_project: Annotated[
        bool,
        typer.Option(
            "--project", help="For every session of this project. Without TEXT, list those notes."
        ),
    ] = False,
    forget: Annotated[
        list[int] | None,
        typer.Option(metavar="NUMBER", help="With --project: erase this note for good."),
    ] = None,
    masks: StoreMasked = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Record a note, such as a plan or a fixed fact.

    With --pin --project, the hook gives it to Claude Code and Codex at the start of
    every session of this project, and after each compaction.
    """
    project = project_of(working_folder())
    if forget and (text is not None or not for_project):
        raise typer.BadParameter("It goes with --project, and no TEXT.", param_hint="--forget")
    if forget:
        _erase(env, project, set(forget), yes, as_json)
    elif for_project and text is None:
        _list(env, project, as_json)
    elif not text or not text.strip():
        raise typer.BadParameter("The note is empty.", param_hint="TEXT")
    elif not for_project:
        _record(env, redact(text) if masks else text, pinned, as_json)
    elif pinned:
        _pin(env, project, text, masks, as_json)
    else:
        raise typer.BadParameter("A project's notes are always pinned. Add --pin.")


def _record(env: Env, text: str, pinned: bool, as_json: bool) -> None:
    (step,) = env.session.add(ScratchpadStep(text, pinned), whole=True)
    if as_json:
        print_json({"id": step.handle, "step": step.step_number, "pinned": pinned})
    elif pinned:
        say(
            f"Pinned the note as {step.handle}. {env.typed(f'pin --undo {step.handle}')} unpins it."
        )
    else:
        say(f"Recorded the note as {step.handle}.")


def _pin(env: Env, project: str, text: str, masks: bool, as_json: bool) -> None:
    _refuse_agents()
    masked = masks or always_masks() or watch.watched(env.catalog).masked
    number, _ = env.catalog.pin_note(project, text, masked=masked)
    if as_json:
        print_json({"number": number, "project": project, "pinned": True})
    else:
        undo = env.typed(f"note --project --forget {number}")
        say(f"Pinned note {number} for every session of {project}. {undo} erases it.")


def _list(env: Env, project: str, as_json: bool) -> None:
    notes = env.catalog.notes_of(project)
    if as_json:
        print_json([each._asdict() | {"project": project} for each in notes])
    elif not notes:
        notice(f"{project} has no notes. {env.typed('note --pin --project TEXT')} adds one.")
    for number, text in () if as_json else notes:
        say(f"{number}. " + text.replace("\n", "\n   "))


def _erase(env: Env, project: str, numbers: set[int], yes: bool, as_json: bool) -> None:
    from memcli.cli.commands.housekeeping import check_scrubbed, confirm_erase

    _refuse_agents()
    known = {each.number for each in env.catalog.notes_of(project)}
    if unknown := numbers - known:
        listing = env.typed("note --project")
        raise NotFoundError(f"{project} has no note {min(unknown)}. {listing} lists its notes.")
    what = f"{plural(len(numbers), 'note')} of {project}"
    confirm_erase(env, what, yes)
    freed, scrubbed = erase.erase_project_notes(env.catalog, project, numbers)
    if as_json:
        print_json({"erased": sorted(numbers), "project": project, "freed": freed})
    else:
        say(f"Erased {what}.")
    check_scrubbed(env, scrubbed)


def _refuse_agents() -> None:
    if client := calling_client():
        raise InvalidError(
            f"Only the user can change a project's notes, and {client.title} ran this command"
            f" ({client.shell_variable} is set). The user can run it in a terminal of their own."
        )

"""The command that searches sessions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated

import typer

from memcli.analysis.search import Hit
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import (
    Here,
    JsonOption,
    When,
    given_time,
    parsed,
)
from memcli.cli.output import notice, paged, print_json
from memcli.cli.views.search import PER_SESSION, hit_json, print_by_session, print_hits
from memcli.system.locations import working_folder
from memcli.values import as_state


@command(
    "search",
    [
        'search "ImportError: cannot import"',
        "search timeout --tool run --state failed --since 2h",
        'search "rate limit" --here',
        'search "why did the deploy fail?" --all --semantic',
    ],
    supports_at=True,
)
def search(
    env: Env,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="Words, a path, a pasted error or a question.")
    ],
    all_sessions: Annotated[
        bool, typer.Option("--all", help="Every session, each with its best hits.")
    ] = False,
    here: Here = False,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this tool, peer or speaker.")
    ] = None,
    state: Annotated[
        str | None,
        typer.Option(
            "--state", metavar="STATE", help="Only tasks in this state, such as failed or answered."
        ),
    ] = None,
    since: When = None,
    until: When = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="At most N hits.")] = 20,
    semantic: Annotated[
        bool | None,
        typer.Option(
            "--semantic/--no-semantic",
            help="By meaning too: MEMCLI_EMBEDDING_MODEL or the default model, a download.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Search everything that was said and done. Exact matches come first."""
    from memcli.session.project import project_sessions
    from memcli.session.search import search as search_session

    if here and all_sessions:
        raise typer.BadParameter("It does not go with --all.", param_hint="--here")
    if many := here or all_sessions:
        env.stay_in_present("--here" if here else "--all")
        env.refresh()
    within = project_sessions(env.catalog, working_folder()) if here else None
    answered = state is not None and state.strip().lower() == "answered"
    stored = "submitted" if answered else state
    find = partial(
        search_session,
        env.session,
        text,
        tool=tool,
        state=None if stored is None else parsed("--state", as_state, stored),
        since=given_time("--since", since),
        until=given_time("--until", until),
        all_sessions=all_sessions,
        within=within,
        per_session=PER_SESSION if many else None,
        semantic=semantic,
    )
    hits = _answered(env, find, limit) if answered else find(limit)
    env.warn_if_partial(env.catalog.every() if all_sessions else within or [])
    missing = None if many else env.missing_session()
    if as_json:
        print_json([hit_json(hit) for hit in hits])
    elif hits:
        with paged() as out:
            if many:
                print_by_session(out, _with_states(env, hits), env.catalog, env.typed)
            else:
                print_hits(out, _with_states(env, hits))
    elif all_sessions:
        notice("Nothing matches in any session.")
    elif here:
        none = "Nothing matches in this project." if within else "No session is of this project."
        notice(f"{none} --all tries every session.")
    elif not missing:
        notice(f"Nothing matches in session {env.session.name!r}. --all tries each.")
    if missing:
        notice(missing)


def _answered(env: Env, find: Callable[[int], list[Hit]], limit: int) -> list[Hit]:
    """Find answered prompts. The index has them as `submitted`, so look until there are enough."""
    asked = limit
    while True:
        hits = find(asked)
        kept = [hit for hit, state in _with_states(env, hits) if state == "answered"]
        if len(kept) >= limit or len(hits) < asked:
            return kept[:limit]
        asked *= 4


def _with_states(env: Env, hits: list[Hit]) -> list[tuple[Hit, str]]:
    states: dict[tuple[str, int], str] = {}
    for name in {hit.session for hit in hits}:
        session = env.catalog.open(name) if env.at is None else env.session
        steps = [hit.step for hit in hits if hit.session == name]
        for step, state in zip(steps, session.shown_states(steps), strict=True):
            states[name, step.step_number] = state
    return [(hit, states[hit.session, hit.step.step_number]) for hit in hits]

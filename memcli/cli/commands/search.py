"""The command that finds steps by relevance."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from memcli.analysis.search import Hit
from memcli.analysis.transcript import shown_state
from memcli.cli.app import command
from memcli.cli.env import Env
from memcli.cli.options import Json, When, given_time, parsed
from memcli.cli.output import notice, one_line, paged, print_json, safe
from memcli.text.words import party
from memcli.values import as_state, iso


@command(
    "search",
    [
        'search "ImportError: cannot import"',
        "search timeout --tool run --state failed --since 2h",
        'search "why did the deploy fail?" --all --semantic',
    ],
    travels=True,
)
def search(
    env: Env,
    text: Annotated[
        str, typer.Argument(metavar="TEXT", help="Words, a path, a pasted error or a question.")
    ],
    all_sessions: Annotated[bool, typer.Option("--all", help="Search every session.")] = False,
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
    as_json: Json = False,
) -> None:
    """Search everything that was said and done. Exact matches come first."""
    if all_sessions:
        env.stay_in_present("--all")
    answered = state is not None and state.strip().lower() == "answered"
    stored = "submitted" if answered else state
    find = partial(
        env.memory().search,
        text,
        tool=tool,
        state=None if stored is None else parsed("--state", as_state, stored),
        since=given_time("--since", since),
        until=given_time("--until", until),
        all_sessions=all_sessions,
        semantic=semantic,
    )
    hits = _answered(env, find, limit) if answered else find(limit)
    env.warn_if_partial(env.catalog.every() if all_sessions else [])
    missing = None if all_sessions else env.missing_session()
    if as_json:
        print_json([_hit_json(hit) for hit in hits])
    elif hits:
        with paged() as out:
            _print_hits(out, env, hits, all_sessions)
    elif all_sessions:
        notice("Nothing matches in any session.")
    elif not missing:
        notice(f"Nothing matches in session {env.session.name!r}. --all tries each.")
    if missing:
        notice(missing)


def _answered(env: Env, find: Callable[[int], list[Hit]], limit: int) -> list[Hit]:
    """The index knows these as `submitted`, so look further until there are enough."""
    asked = limit
    while True:
        hits = find(asked)
        kept = [hit for hit, state in _with_states(env, hits) if state == "answered"]
        if len(kept) >= limit or len(hits) < asked:
            return kept[:limit]
        asked *= 4


def _with_states(env: Env, hits: list[Hit]) -> list[tuple[Hit, str]]:
    asked_in = {hit.session for hit in hits if shown_state(hit.step, 0) == "submitted"}
    replied_at = {
        name: (env.catalog.open(name) if env.at is None else env.session).last_reply()
        for name in asked_in
    }
    return [(hit, shown_state(hit.step, replied_at.get(hit.session, 0))) for hit in hits]


def _hit_json(hit: Hit) -> dict[str, Any]:
    return {
        "session": hit.session,
        "step": hit.step.step_number,
        "id": hit.step.id,
        "score": hit.score,
        "exact": hit.exact,
        "snippet": hit.snippet,
        "highlights": hit.highlights,
        "time": iso(hit.step.timestamp),
    }


def _print_hits(out: Console, env: Env, hits: list[Hit], with_session: bool) -> None:
    first_loose = next((hit for hit in hits if not hit.exact), None)
    for hit, state in _with_states(env, hits):
        if hit is first_loose:
            lead = "No exact match." if hit is hits[0] else "\nNo more exact matches."
            out.print(Text(f"{lead} These match loosely:", "bold"))
        _print_hit(out, hit, _heading(hit, state, with_session))


def _print_hit(out: Console, hit: Hit, heading: Text) -> None:
    """A pipe gets two lines a hit. A terminal gets the snippet wrapped under its heading."""
    snippet = _snippet(hit)
    lines = snippet.wrap(out, max(out.width - 2, 1)) if out.is_terminal else [snippet]
    out.print(heading, soft_wrap=not out.is_terminal)
    out.print(*(Text.assemble("  ", line) for line in lines), sep="\n", soft_wrap=True)


def _heading(hit: Hit, state: str, with_session: bool) -> Text:
    step, pruned = hit.step, getattr(hit.step, "pruned", None)
    details = (
        party(step) or step.kind,
        state,
        step.timestamp and f"{step.timestamp:%Y-%m-%d %H:%M} UTC",
        pruned and f"pruned: {pruned}",
        with_session and f"in {hit.session}",
    )
    shown = " · ".join(one_line(detail, 80) for detail in details if detail)
    return Text.assemble((step.handle, "bold cyan"), "  ", (shown, "dim"))


def _snippet(hit: Hit) -> Text:
    text, at = Text(), 0
    for start, end in hit.highlights:
        text.append(safe(hit.snippet[at:start]))
        text.append(safe(hit.snippet[start:end]), "bold yellow")
        at = end
    return text.append(safe(hit.snippet[at:]))

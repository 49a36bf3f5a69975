"""What the cost of some stored sessions went on. Each session's figures are cached."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from memcli.analysis.cost_replay import LARGE_CONTEXT, CompactionSize
from memcli.analysis.savings import CostedSession, Savings
from memcli.analysis.spending import Spending
from memcli.session.catalog import Catalog, SessionInfo
from memcli.session.listing import agent_of, compacted
from memcli.session.usage import Usage
from memcli.store.derived import Derived
from memcli.system.garbage import collector_paused
from memcli.values import wall_clock

_COMPACTED_SESSIONS = 10
"""How many of an agent's latest sessions with a compaction show what one takes."""


@collector_paused()
def find_savings(catalog: Catalog, usage: Usage) -> Savings:
    """Work out what the requests that count in `usage` were spent on."""
    charges = usage.counted()
    sessions = [usage.sessions[name] for name in charges]
    large = {
        agent_of(each)
        for each in sessions
        if any((charge.prompt_size or 0) > LARGE_CONTEXT for charge in charges[each.name])
    }
    with_compactions = compacted(catalog, catalog.every())
    examples = {
        agent: [each for each in with_compactions if agent_of(each) == agent][:_COMPACTED_SESSIONS]
        for agent in large
    }
    others = [each for found in examples.values() for each in found if each.name not in charges]
    places = {name: [each.place for each in found] for name, found in charges.items()}
    spent = _spending(catalog, places).of(catalog.db, [*sessions, *others])

    # A set, since a fork has copies of its parent's compactions.
    seen = {
        agent: {size for each in found for size in spent[each.name].compactions}
        for agent, found in examples.items()
    }
    typical = {agent: size for agent in seen if (size := CompactionSize.typical(seen[agent]))}
    costed = [
        CostedSession(
            agent_of(each),
            each.project,
            bool(each.parent),
            charges[each.name],
            spent[each.name],
            typical.get(agent_of(each), CompactionSize()),
        )
        for each in sessions
    ]
    return Savings(costed, {agent: len(seen[agent]) for agent in typical})


def _spending(catalog: Catalog, places: Mapping[str, Sequence[int]]) -> Derived[Spending]:
    counter = catalog.counter

    def work_out(session: SessionInfo) -> Spending:
        from memcli.analysis.session import SessionAnalysis

        analysis = SessionAnalysis(catalog.open(session.name).entries(), counter)
        return Spending.of(session.name, analysis, places.get(session.name, []), wall_clock())

    def lasts(found: Spending) -> bool:
        is_same = found.places == places.get(found.session, found.places)
        return is_same and (found.exact or not counter.exact)

    return Derived(f"spending in {counter.encoding}", work_out, Spending.from_json, lasts)

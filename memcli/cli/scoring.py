"""Scoring a comparison's policies on every core."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import chain, product

from memcli.analysis.compare import AS_IT_RAN, Comparison, Score, combined_score
from memcli.cli.output import progress
from memcli.context.compaction import Policy
from memcli.context.policies import FACTORIES, resolve
from memcli.system.cores import cores, spread

MIN_PARALLEL_CONTEXTS = 5_000
"""Fewer contexts than this are built in about the time that other processes take to start."""

ScoringJob = tuple[int, int, int]
"""A job is a policy's index, a budget, and a session's index."""


def score_all(
    comparison: Comparison, policies: Sequence[Policy | None], budgets: Sequence[int]
) -> list[Score]:
    """Return the scores by budget, and then by policy. None stands for the session as it ran."""
    sessions = range(len(comparison.timelines))
    # The largest budgets take longest, so they go first.
    jobs = [(p, b, s) for b, p, s in product(budgets[::-1], range(len(policies)), sessions)]
    sizes = {job: len(comparison.timelines[job[2]].beyond(job[1])) for job in jobs}
    # A user's function stays in this process, with whatever it has opened or remembers.
    names = {at: p.name if p else AS_IT_RAN for at, p in enumerate(policies) if _is_built_in(p)}
    here = [(job, policies[job[0]]) for job in jobs if job[0] not in names]
    anywhere = [job for job in jobs if job[0] in names]
    workers = cores() if sum(map(sizes.__getitem__, anywhere)) >= MIN_PARALLEL_CONTEXTS else 1
    scores: dict[ScoringJob, Score] = {}
    with (
        spread(partial(_score, comparison, names), anywhere, workers) as results,
        progress("Replaying under each policy", sum(sizes.values())) as advance,
    ):
        own = ((job, comparison.score_session(policy, *job[1:])) for job, policy in here)
        for job, score in chain(own, results):
            scores[job] = score
            advance(sizes[job])
    return [
        combined_score([scores[policy, budget, session] for session in sessions])
        for budget, policy in product(budgets, range(len(policies)))
    ]


def _is_built_in(policy: Policy | None) -> bool:
    return not policy or (policy.identity is None and policy.name.partition(":")[0] in FACTORIES)


def _score(comparison: Comparison, names: dict[int, str], job: ScoringJob) -> Score:
    name = names[job[0]]
    return comparison.score_session(None if name == AS_IT_RAN else resolve(name), *job[1:])

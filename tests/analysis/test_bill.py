"""`compare` counts what the provider billed, and the charts mark the cache's misses."""

import pytest

from memcli import ActionStep, MessageStep, TaskStep
from memcli.analysis.compare import Comparison, Prices
from memcli.context.policies import resolve
from memcli.log.events import Request
from memcli.session.catalog import Catalog
from memcli.text.tokens import TokenCounter
from tests.cli.browser.driving import browsing, piloted

FIXED, SCALE, CALLS, COLD = 15_000, 1.5, 40, 30


@pytest.fixture
def session(db):
    """A provider counts half as much again as memcli, and one request misses the cache."""
    session = Catalog(db).open("default")
    session.add(TaskStep("Read all the ledgers."))
    before = 0
    for n in range(CALLS + 1):
        held = session.context(resolve("no_pruning"), None).tokens
        size, read = FIXED + round(SCALE * held), 0 if n == COLD else before
        session.add_request(Request("claude-sonnet-4-5", size, read, size - read, None, 200))
        call = ActionStep("read", {"n": n}, observation=f"{n} " + "entry " * 1000)
        session.add(call if n < CALLS else MessageStep("All are read."))
        before = size
    return session


def score(session, policy, budget):
    comparison = Comparison([("", session.entries())], TokenCounter())
    return comparison.score(policy and resolve(policy), budget)


def test_as_it_ran_is_the_bill_that_usage_shows(cli, session):
    (shown,), ran = cli("usage", "--json").json, score(session, None, 8000)
    assert (ran.tokens_sent, ran.tokens_cached) == (shown["input_tokens"], shown["cached_tokens"])
    assert ran.cost(Prices()) * 3e-6 == pytest.approx(shown["cost"])


def test_a_policy_that_drops_little_saves_little(session):
    whole = session.context(resolve("no_pruning"), None).tokens
    cut, ran = score(session, "window", whole - 2500), score(session, None, whole - 2500)
    assert 0.95 < cut.tokens_sent / ran.tokens_sent < 1


def test_a_policy_still_pays_for_the_fixed_prompt_at_the_providers_scale(session):
    mean = score(session, "trim", 8000).tokens_sent / (CALLS + 1)
    assert FIXED + SCALE * 6000 < mean <= FIXED + SCALE * 8000


def test_usage_and_the_report_mark_a_cache_miss(cli, session):
    shown, step = cli("usage").out, COLD + 1
    (axis,) = (line for line in shown.splitlines() if "└" in line)
    assert axis.partition("└")[2] == f"{'─' * COLD}${'─' * (CALLS - COLD)}"
    assert f"$ cache miss after step {step}: " in shown
    lost = [each for each in session.entries() if isinstance(each, Request)][COLD - 1].input_tokens
    assert f"${lost * (3.75 - 0.3) / 1e6:.2f}, cause unknown" in shown
    page = cli("report", "-o", "-").out
    assert page.count(f">Cache miss after step {step}: ") == 3  # One for each width.


@piloted
async def test_the_browser_marks_a_cache_miss_and_a_click_leads_to_it(session):
    async with browsing("default") as user:
        await user.click("$─")
        assert "The next request missed the cache: " in user.sees()

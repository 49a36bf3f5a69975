"""`fit` sends what `context` shows, so the policy that wins `compare` runs unchanged."""

import pytest

from memcli import Memory
from memcli.context.policies import FACTORIES
from memcli.errors import BudgetError
from tests.paths import SAMPLES, TRACES, needs_shared
from tests.session.styles import history, said, user

POLICIES = [name if name != "keep_last_n_steps" else f"{name}:20" for name in FACTORIES]


def outcome(make):
    try:
        return [(each["role"], each["content"], len(each.get("tool_calls", ()))) for each in make()]
    except BudgetError:
        return "too small"


def requests_of(messages):
    """The messages before each of the model's replies, and at the end."""
    ends = [at for at, each in enumerate(messages) if each["role"] == "assistant" and at]
    return [messages[:end] for end in (*ends, len(messages))]


def shortened_alike(db, requests, budget, policy, between=lambda memory, at: None):
    """Check every request, with a restart now and then, and return how many were shortened."""
    memory, shortened = Memory(db, "run"), 0
    for at, messages in enumerate(requests):
        if at % 45 == 44:
            memory.close()
            memory = Memory(db, "run")
        between(memory, at)
        sent = outcome(lambda m=memory, each=messages: m.fit(each, budget, policy=policy))
        shown = outcome(lambda m=memory: m.context(budget, policy).to_messages("openai"))
        assert sent == shown, f"request {at}"
        shortened += sent != outcome(lambda each=messages: each)
    memory.close()
    return shortened


def exported(cli, trace):
    assert cli("replay", trace).status == 0
    return cli("export", "--format", "openai", "--no-redact").json


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.slow
def test_they_agree_on_every_request_of_the_sample(cli, db, policy):
    requests = requests_of(exported(cli, SAMPLES / "refactor.jsonl"))
    assert shortened_alike(db, requests, 16_000, policy) > 100


@needs_shared
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("trace", ["claude_code/gitsync-169.jsonl", "codex/gitsync-184.jsonl"])
def test_they_agree_on_every_request_of_a_real_session(cli, db, trace, policy):
    requests = requests_of(exported(cli, TRACES / trace))
    assert shortened_alike(db, requests, 16_000, policy) > 50


@pytest.mark.parametrize("policy", ["adaptive", "window"])
def test_they_agree_when_steps_are_marked(db, policy):
    def mark(memory, at):
        marks = {20: memory.pin, 26: memory.compress, 33: memory.expand, 50: memory.unpin}
        if at in marks:
            marks[at]("TR-3" if at in (20, 50) else f"TR-{at - 9}")

    requests = [history("openai", calls) for calls in range(1, 70)]
    assert shortened_alike(db, requests, 4000, policy, mark) > 50


@pytest.mark.parametrize("policy", ["adaptive", "window"])
def test_they_agree_after_an_edit_and_whenever_fit_is_called(db, policy):
    start = [*history("openai", 30), said("Done."), user("Now the rest.")]
    edited = [start[0], *start[5:]]
    later = history("openai", 70)[len(history("openai", 30)) :]
    requests = [start, edited, [*edited, *later[:20]], [*edited, *later]]
    assert shortened_alike(db, requests, 4000, policy) == 4

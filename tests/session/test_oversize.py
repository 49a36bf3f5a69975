"""A result that is too large to store whole does not stop a running agent."""

import pytest

from memcli import ActionStep, Memory
from memcli.errors import InvalidError
from memcli.integrations.plain import record_tool
from memcli.log import sizes
from memcli.memory import session_of

LOG = "first\n" + "filler\n" * 160_000 + "last"
GAP = "[… 1,054,474 characters were too many for memcli to store …]"
STORED = f"{LOG[:32768]}\n{GAP}\n{LOG[-32768:]}"


@pytest.fixture
def memory(db, monkeypatch):
    monkeypatch.setattr(sizes, "STEP_SIZE", sizes.MB)
    with Memory(db) as memory:
        yield memory


def asked(result):
    call = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return [
        {"role": "user", "content": "Read the log."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": result},
    ]


def test_what_a_caller_adds_itself_is_refused_and_never_cut(memory):
    call = memory.add(ActionStep("run"))
    with pytest.raises(InvalidError, match="holds 2 MB"):
        memory.add(ActionStep("read", observation=LOG))
    with pytest.raises(InvalidError, match="holds 2 MB"):
        memory.update(call.id, error=LOG)
    assert memory.history() == [call]


def test_a_tool_returns_its_whole_result_and_the_stored_one_is_not_reused(memory):
    memory.declare("read", read_only=True)
    read = record_tool(memory, name="read", reuse=True)(lambda: LOG)
    assert [read(), read()] == [LOG, LOG]
    assert [step.result for step in memory.history()] == [STORED, STORED]


def test_fit_sends_the_callers_result_and_records_it_once(memory, db):
    messages = asked(LOG)
    assert memory.fit(messages) == messages
    with Memory(db) as restarted:
        assert restarted.fit(messages) == messages
        assert len(restarted.fit(messages, 500)[-1]["content"]) < 5000
    assert [step.result for step in memory.steps(ActionStep)] == [STORED]


def test_a_results_image_is_sent_but_not_stored(memory):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * sizes.MB}}
    messages = asked([{"type": "text", "text": "The chart."}, image])
    assert memory.fit(messages) == messages
    [call] = memory.steps(ActionStep)
    assert (call.result, call.extra["images"]) == ("The chart.", [{"type": "image_url"}])


def test_copies_of_a_result_in_extra_are_cut_too(memory):
    call = memory.add(ActionStep("read"))
    stored = session_of(memory).update_task(
        call.id, response="ok", extra={"blocks": [{"text": LOG}]}
    )
    assert stored.extra == {"blocks": [{"text": STORED}], "result_cut": True}

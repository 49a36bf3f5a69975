"""pi's tree of entries, its compactions and its forks."""

from memcli.traces import read_trace
from tests.paths import CASES
from tests.traces.facts import context, marks, requests
from tests.traces.helpers import SAMPLES, calls, outline, read, run_of, steps, values_of

HEADER = {"type": "session", "version": 3, "id": "s", "cwd": "/site"}


def said(text, role="user", **more):
    return {"type": "message", "message": {"role": role, "content": text, **more}}


def tree(*pairs):
    return [HEADER, *(said(own) | {"id": own, "parentId": parent} for parent, own in pairs)]


def test_its_version_is_not_taken_for_a_newer_memcli():
    trace = read_trace(CASES / "misread" / "pi.jsonl", strict=True)
    assert (trace.format, outline(trace.runs[0].entries)) == ("pi", [("task", "Count the pears")])


def test_the_sample_has_its_usage_exit_code_and_kept_steps():
    data = SAMPLES["pi"].read_bytes()
    counted = [
        (r.input_tokens, r.cached_tokens, r.output_tokens, r.cost) for r in requests(run_of(data))
    ]
    assert counted == [(130, 100, 7, 0.01), (50, 0, 5, 0.02)]
    assert calls(data)[1].error == "exit code 2"
    assert marks(run_of(data)) == [("keep", (2, 3))]


def test_a_branch_that_is_left_is_undone_where_it_was_left():
    entries = steps(tree((None, "a"), ("a", "b"), ("b", "c"), ("a", "d")))
    assert (entries[3].name, entries[3].targets, entries[4].text) == ("undo", (2, 3), "d")
    assert marks(run_of(tree((None, "a"), (None, "b")))) == [("undo", (1,))]


def test_a_branch_that_is_taken_up_again_is_not_undone():
    assert marks(run_of(tree((None, "a"), ("a", "b"), ("a", "c"), ("b", "d")))) == [("undo", (3,))]


def test_a_lost_parent_undoes_nothing():
    assert marks(run_of(tree((None, "a"), ("lost", "b"), ("c", "c")))) == []


def test_older_and_newer_compactions_name_what_they_keep():
    start = [HEADER, said("a"), said("b"), said("c")]
    for kept in ({"firstKeptEntryIndex": 2}, {"retainedTail": [{}, {}]}):
        assert marks(run_of([*start, {"type": "compaction", "summary": "s", **kept}])) == [
            ("keep", (2, 3))
        ]


def test_a_fork_inherits_what_is_older_than_it_without_the_usage():
    header, *entries = values_of("pi")
    fork = [header | {"parentSession": "a.jsonl", "timestamp": entries[-1]["timestamp"]}, *entries]
    assert ("inherit", (1, 2, 3, 4)) in marks(run_of(fork))
    assert [request.input_tokens for request in requests(run_of(fork))] == [50]


def test_the_calls_of_an_aborted_reply_are_canceled():
    call = {"type": "toolCall", "id": "c", "name": "read", "arguments": {}}
    assert calls([HEADER, said([call], "assistant", stopReason="aborted")])[0].state == "canceled"


def test_only_what_the_user_typed_is_a_task():
    skill = '<skill name="tidy" location="/s">\nSort it.\n</skill>'
    lines = [
        said(f"{skill}\n\nTidy up"),
        said(None, "bashExecution", command="ls", output="a"),
        said(None, "bashExecution", command="pwd", excludeFromContext=True),
        {"type": "custom_message", "content": "A hint"},
        {"type": "novelty"},
    ]
    assert outline(steps([HEADER, *lines])) == [
        ("message", skill),
        ("task", "Tidy up"),
        ("message", "$ ls\na"),
        ("message", "A hint"),
    ]
    assert read([HEADER, *lines]).unknown == {"novelty": 1}


def test_printed_events_give_each_message_once():
    kinds = ("message_start", "message_update", "message_end", "turn_end")
    trace = read([HEADER, *(said("a") | {"type": kind} for kind in kinds)])
    assert (outline(trace.runs[0].entries), trace.unknown) == ([("task", "a")], {})


def test_a_cost_may_be_saved_as_text():
    usages = ({"input": 1, "output": 1, "cost": {"total": cost}} for cost in ("0.25", "n/a", "0"))
    run = run_of([HEADER, *(said("Hi", "assistant", usage=usage) for usage in usages)])
    assert [request.cost for request in requests(run)] == [0.25, None, None]


def edit(target, text=None, **more):
    return {
        "type": "context_edit",
        "targetId": target,
        "replacement": text and {"content": text},
    } | more


def test_the_prompts_sections_are_in_the_context_and_a_removed_reply_is_not():
    run = run_of((CASES / "outside" / "pi-context.jsonl").read_bytes(), strict=True)
    assert context(run) == ["You mind the walrus shop.\n\n/shop", "Why?", "Rounding."]


def test_the_latest_edit_on_the_branch_holds_also_through_a_compaction():
    start = tree((None, "a"), ("a", "b"))
    assert context(run_of([*start, edit("a", "x"), edit("a", "y")])) == ["b", "y"]
    assert context(run_of([*start, edit("a", "x"), said("c") | {"parentId": "b"}])) == list("abc")
    compaction = {"type": "compaction", "summary": "s", "firstKeptEntryId": "a"}
    assert context(run_of([*start, edit("a", "x"), compaction])) == ["b", "x", "s"]


def test_an_edited_result_leaves_the_context_with_its_call():
    asks = said([{"type": "toolCall", "id": "c", "name": "ls", "arguments": {}}], "assistant")
    result = said("long", "toolResult", toolCallId="c") | {"id": "r"}
    assert context(run_of([HEADER, said("a"), asks, result, edit("r", "short")])) == ["a", "short"]

"""`why`: what became of something that the agent forgot."""

import shlex

import pytest

from memcli import Memory
from memcli.messages.content import BRIEF_START
from tests.cli.browser.driving import browsing, piloted
from tests.programs import write_trace

RULE = "Never edit the migrations folder."
PORT = "The staging server listens on port 48213."


def task(text):
    return {"type": "task", "content": text}


def read(output=f"Notes\n{PORT}\nEnd"):
    return {"type": "call", "tool": "read", "args": {"path": "notes.md"}, "output": output}


def compaction(summary=""):
    return {"type": "compaction", "content": summary}


def brief(text):
    return {"type": "message", "speaker": "harness", "content": f"{BRIEF_START}\nuser: {text}"}


@pytest.fixture
def why(cli, tmp_path):
    def ask(text, *later):
        lines = [task("Fix the rounding."), task(f"Go on. {RULE}"), read(), *later]
        assert cli("replay", write_trace(tmp_path / "shop.jsonl", lines)).status == 0
        return cli("why", text, "--json").json

    return ask


@pytest.mark.parametrize(
    ("later", "status", "summaries"),
    [
        ([], "kept", []),
        ([compaction("The rounding is being fixed.")], "lost", ["no"]),
        ([compaction(f"Rules: {RULE}")], "kept", ["quoted"]),
        ([compaction("The migrations folder is never to be edited.")], "reworded", ["reworded"]),
        ([compaction("Next: edit the migrations folder.")], "lost", ["no"]),
        ([compaction()], "unknown", ["unknown"]),
        ([compaction(RULE), task("More."), compaction("Rounding.")], "lost", ["quoted", "no"]),
        ([compaction("Rounding."), task(f"I told you. {RULE}")], "kept", ["no"]),
        ([compaction("Rounding."), read("src\nthe migrations\n")], "lost", ["no"]),
    ],
)
def test_a_rule_is_followed_through_each_summary(why, later, status, summaries):
    found = why("the migrations", *later)
    assert (found["origin"]["id"], found["origin"]["text"]) == ("step-2", RULE)
    assert (found["status"], [each["summary"] for each in found["compactions"]]) == (
        status,
        summaries,
    )


@pytest.mark.parametrize(("given", "status"), [(RULE, "kept"), ("Fix the rounding.", "lost")])
def test_a_brief_that_was_given_counts_and_none_is_made_up(why, given, status):
    found = why(RULE, compaction("Rounding."), brief(given))
    assert (found["status"], found["compactions"][0]["brief"]) == (status, given == RULE)
    assert found["brief_would_have"] is None


def test_a_parents_rule_for_its_sub_agent_is_followed_whole_like_the_users(why):
    told = task("Never touch the vendor folder.") | {"peer": "parent"}
    found = why("vendor folder", told, compaction("Next: touch the vendor folder."))
    assert found["status"] == "lost"


def test_without_the_hook_it_says_whether_a_brief_would_have_helped(why):
    found = why(RULE, compaction("Rounding."))
    assert (found["status"], found["brief_would_have"]) == ("lost", True)


def test_a_result_that_was_fetched_again_is_back(why):
    found = why("port 48213", compaction("Rounding."), read())
    assert (found["origin"]["id"], found["origin"]["left_at"]) == ("TR-1", 4)
    assert ([each["id"] for each in found["fetched_again"]], found["status"]) == (["TR-2"], "kept")


def test_the_wording_need_not_be_remembered_but_most_words_must_be_there(why, cli):
    found = why("do not touch migrations folder")
    assert (found["exact"], found["origin"]["text"]) == (False, RULE)
    for text in ("pelican", "migrations pelican"):
        assert "`memcli search --all TEXT`" in cli("why", text).err
    assert cli("why", " ").status == 2


def test_it_answers_as_of_a_step_and_in_the_repl(why, cli):
    why(RULE, compaction("Rounding."))
    assert cli("why", RULE, "--at", 3).out.startswith("The agent has it now.")
    shown = cli(stdin=":why never edit the migrations\n").out
    assert "The agent no longer has it." in shown
    assert "  :pin step-2\n" in shown


@pytest.mark.parametrize(
    ("text", "later"),
    [
        (PORT, []),
        (RULE, [{"type": "mark", "mark": "undo", "id": "step-2"}]),
        ("it's $(rm x)", [read("padding\n" * 300 + "it's $(rm x)")]),
    ],
)
def test_the_command_that_it_ends_on_brings_the_text_into_the_brief(why, cli, text, later):
    assert why(text, *later, compaction("Rounding."))["status"] == "lost"
    _, *command = shlex.split(cli("why", text).out.splitlines()[-1])
    assert cli(*command).status == 0
    assert text in cli("brief").out


def test_a_cut_of_fit_is_named_as_one(cli, db):
    messages = [{"role": "user", "content": "Read on."}, {"role": "assistant", "content": PORT}]
    with Memory(db) as memory:
        for n in range(30):
            messages += [{"role": "user", "content": f"Part {n}: " + "words " * 100}]
            memory.fit(messages, budget=1000, policy="trim")
    assert "The cut of `fit` after step" in cli("why", "port 48213").out


@piloted
async def test_the_browser_goes_to_the_step_and_explains_it_there(cli):
    cli("replay", "sample:checkout")
    async with browsing("checkout") as user:
        await user.type("w", "never edit")
        assert user.step == 4
        assert "The compaction at step 12 dropped that step." in user.sees("Pager")
        await user.type("w", "pelican")
        assert "No step has 'pelican'" in user.sees()

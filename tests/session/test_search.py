import json
import sys
from datetime import UTC, datetime, timedelta
from statistics import mean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks._recall import recalls
from memcli import ActionStep, MemcliError, Memory, MessageStep, ScratchpadStep, TaskStep
from memcli.text.tokens import TokenCounter
from tests.paths import CASES, SHARED, needs_shared

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)


@pytest.fixture
def memory(db):
    with Memory(db, clock=lambda: NOON) as memory:
        yield memory


def found(memory, text, **options):
    return [hit.step.step_number for hit in memory.search(text, **options)]


@pytest.mark.parametrize(
    ("text", "query", "marked"),
    [
        ("raise HTTPServerError()", "server error", "ServerError"),
        ("see GitHub", "github", "GitHub"),
        ("see github", "GitHub", "github"),
        ("def get_user(): pass", "getUser", "get_user"),
        (r'{"log": "one\nsecond"}', "second", "second"),
        (r'{"log": "\u001b[31mbroken \u5931\u8d25"}', "失败", "失败"),
        (r"in C:\temp", "temp", "temp"),
        ("デプロイに失敗しました", "失敗", "失敗"),
        ("部署失败请重试", "为什么部署会失败", "部署失败"),
        ("İİİ deployed twice", "When did we deploy?", "deployed"),
        ("opened app/db.py", "/srv/app/db.py", "app"),
        ("on kubernetes", "kuber", "kubernetes"),
        ("подготовлю миграцию", "мигра", "миграцию"),
        ("Готовы к Миграциям", "миграция", "Миграциям"),
        ("в основе новая схема", "новый", "новая"),
        ("под ёлкой", "ёлка", "ёлкой"),
        ("δύο σφάλματα", "σφάλμα", "σφάλματα"),
        ("eine Änderung", "Änderungen", "Änderung"),
        ("drei Häuser", "Häusern", "Häuser"),
        ("las migraciones", "migración", "migraciones"),
        ("nowa migracja", "migrację", "migracja"),
        ("il faut vérifier", "vérifié", "vérifier"),
    ],
)
def test_a_word_is_found_and_marked_however_it_was_written(memory, text, query, marked):
    memory.add_all([ScratchpadStep("unrelated"), ActionStep("run", observation=text)])
    (hit,) = memory.search(query)
    assert hit.snippet[slice(*hit.highlights[0])] == marked


def test_exact_matches_come_first_then_words_in_order_then_the_rest(memory):
    texts = ["filler " * 200 + "connection refused", "connections: refusing", "refused connection"]
    memory.add_all(ScratchpadStep(text) for text in [*texts, "nothing"])
    hits = memory.search("Connection refused")
    assert [hit.step.content for hit in hits] == texts
    assert hits[0].score > hits[1].score > hits[2].score
    assert found(memory, "connection refused", limit=1) == [1]


def test_other_forms_follow_the_exact_one_and_a_shared_beginning_is_not_enough(memory):
    memory.add_all(map(ScratchpadStep, ["возле дома", "домашний адрес", "наш дом"]))
    assert [(hit.step.step_number, hit.exact) for hit in memory.search("дом")] == [
        (3, True),
        (1, False),
    ]


def test_the_passage_of_a_long_step_is_the_one_with_the_other_form(memory):
    memory.add(ScratchpadStep("Ничего важного. " * 200 + "Релиз в субботу. " + "Конец. " * 200))
    assert "Релиз в субботу." in memory.recall("суббота", budget=500)


def test_other_forms_are_not_found_in_other_sessions(memory, db):
    with Memory(db, "other") as other:
        other.add(TaskStep("в субботу"))
    assert [hit.session for hit in memory.search("суббота", all_sessions=True)] == ["other"]
    assert memory.search("суббота") == []


@pytest.mark.parametrize(("word", "step"), [("суббота", 1), ("миграция", 2)])
def test_another_form_of_a_word_finds_its_step_in_a_transcript(cli, word, step):
    cli("replay", CASES / "inflected-search.jsonl")
    assert [hit["step"] for hit in cli("search", word, "--json").json] == [step]


def test_an_english_search_needs_no_stemmer(memory, monkeypatch):
    monkeypatch.setitem(sys.modules, "Stemmer", None)
    memory.add(ScratchpadStep("deployed в субботу"))
    assert found(memory, "when to deploy 部署") == [1]


def test_a_question_finds_the_turn_that_answers_it_but_an_exact_match_stands_alone(memory):
    turns = [("Ann", "Which city hosts the summit?"), ("Bo", "Oslo, in May.")]
    memory.add_all(MessageStep(text, speaker) for speaker, text in turns)
    assert found(memory, "Where is the summit hosted?") == [1, 2]
    assert found(memory, "hosts the summit") == [1]


def test_filters_narrow_a_search_before_its_limit(memory, db):
    memory.add(ActionStep("Run", error="disk", timestamp=NOON - timedelta(days=3)))
    memory.add_all(ActionStep("read", observation="disk disk") for _ in range(300))
    with Memory(db, "other") as other:
        other.add(TaskStep("disk quota"))
    for only in ({"tool": "run"}, {"state": "failed"}, {"until": NOON - timedelta(days=1)}):
        assert found(memory, "disk", **only) == [1]
    assert found(memory, "disk", limit=999, since=timedelta(hours=1)) == list(range(301, 1, -1))
    assert memory.search("quota") == []
    assert [hit.session for hit in memory.search("quota", all_sessions=True)] == ["other"]


@pytest.mark.slow
def test_huge_results_are_searched_to_their_ends(memory):
    log = "INFO worker heartbeat ok\n" * 400_000 + "FATAL needle"
    memory.add_all(ActionStep("run", observation=text) for text in (log, " " * 10**6 + "needle"))
    assert [hit.snippet[-6:] for hit in memory.search("needle")] == ["needle", "needle"]
    assert len(memory.search("heartbeat worker")[0].snippet) < 250


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from('"*\\n -:(^aB')))
def test_any_text_may_be_stored_and_sought(text):
    with Memory(":memory:") as memory:
        memory.add(ActionStep(text, {text: [text]}, observation=f"{text} needle"))
        assert found(memory, text) in ([], [1])
        assert found(memory, f"{text} needle") == [1]


@pytest.mark.parametrize("bad", [{"limit": -1}, {"state": "odd"}, {"since": "today"}])
def test_a_bad_option_is_refused(memory, bad):
    with pytest.raises(MemcliError):
        memory.search("x", **bad)


def test_recall_tells_who_said_what(memory):
    memory.add(TaskStep("Get the forecast"))
    memory.add(ActionStep("ask", {"kind": "forecast"}, error="No\nreply"))
    assert sorted(memory.recall("forecast").split("\n")) == [
        "- [2026-03-01 12:00 UTC, TR-1] the agent called ask (failed): kind: forecast · No reply",
        "- [2026-03-01 12:00 UTC, step-1] the user said: Get the forecast",
    ]


@pytest.mark.parametrize("budget", [0, 10, 50, 120, 500])
def test_recall_keeps_to_its_budget_and_to_the_match(memory, budget):
    memory.add_all(
        ScratchpadStep("some words " * 50 + "forecast" + " more" * 50) for _ in range(30)
    )
    text = memory.recall("forecast", budget)
    assert budget - 45 < TokenCounter()(text) <= budget
    assert all("forecast" in line for line in text.splitlines())


@needs_shared
def test_plain_questions_find_their_evidence_in_long_conversations():
    conversations = json.loads((SHARED / "locomo" / "conversations.json").read_bytes())
    assert mean(share for each in recalls(conversations) for share in each) >= 0.73

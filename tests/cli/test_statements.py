import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli import Memory, MessageStep
from memcli.analysis.debate import novelty_of
from memcli.text.tokens import TokenCounter
from tests.paths import CASES


@pytest.fixture
def debate(cli, db):
    cli("replay", CASES / "debate.jsonl")
    with Memory(db, "debate") as memory:
        yield memory


def test_the_bull_repeats_itself_and_the_bear_does_not(cli, debate):
    rows = cli("statements", "--json").json
    assert [(row["speaker"], row["novelty"] < 0.4) for row in rows[2:]] == [
        ("bull", True),
        ("bear", False),
    ]
    assert rows[2]["nearest"] == 1


def test_the_layers(cli, debate):
    layers = debate.statements("Bull", window=1)
    assert layers.own.splitlines()[1:] == [
        "1. Margins rose from 11% to 14% over the last three quarters.",
        "2. Over the last three quarters, margins rose from 11% to 14%.",
        "Do not repeat or rephrase these. Add something new, or answer the others.",
    ]
    assert layers.others.splitlines()[1:] == [
        "bear: Its two largest customers have put their contracts out to tender."
    ]
    assert "moderator: Bull, please answer the point on debt.\nRound 2\n" in layers.transcript
    assert "judge: Continue." in debate.statements("bull", exclude=()).others
    assert cli("statements", "Bull", "--window", 1).out == f"{layers}\n"


def test_a_draft_is_measured_against_a_speaker_or_everyone(debate):
    draft = "The cash on hand is exceeded by debt due next spring."
    assert debate.novelty(draft).nearest.step_number == 2
    assert debate.novelty(draft, speaker="bear").is_repeat
    assert debate.novelty(draft, speaker="bull").score == 1


def test_a_reset_starts_a_new_debate(debate):
    debate.reset()
    assert str(debate.statements("bull")) == ""
    assert debate.novelty("Margins rose from 11% to 14%.").nearest is None
    assert len(debate.steps(MessageStep)) == 6


def test_meaning_counts_where_words_differ():
    vectors = {"Profits grew": [1.0, 0.0], "It rains": [0.0, 1.0], "Earnings rose": [0.96, 0.28]}
    said = [MessageStep("It rains"), MessageStep("Profits grew")]
    assert novelty_of("Earnings rose", said, None).score == 1
    by_meaning = novelty_of("Earnings rose", said, lambda texts: [vectors[text] for text in texts])
    assert (by_meaning.is_repeat, by_meaning.nearest) == (True, said[1])


def test_the_command_says_when_a_debate_has_run_dry(cli):
    cli("replay", "sample:debate")
    assert "run dry since round 3" in cli("statements").out


@given(st.lists(st.tuples(st.sampled_from("abc"), st.text(max_size=200))), st.integers(1, 200))
def test_the_transcript_fits_its_budget(said, budget):
    with Memory(":memory:") as memory:
        memory.add_all(MessageStep(text, speaker) for speaker, text in said)
        assert TokenCounter()(memory.statements("a", budget=budget).transcript) <= budget


def test_a_word_is_the_same_with_another_ending():
    assert novelty_of("Policies changed", [MessageStep("The policy changes")], None).score == 0

import pytest

from memcli.analysis.summary import AgentSummary

BAN = "Never edit the migrations folder."


@pytest.mark.parametrize(
    ("sentence", "summary", "is_said"),
    [
        (BAN, "- Do not edit the migrations folder", True),
        (BAN, "The migrations folder must not be edited.", True),
        (BAN, "Next: edit the migrations folder.", False),
        (BAN, "Edit the migrations folder, but do not push.", False),
        ("Don't push to main", "Push to main when done", False),
        ("Edit the migrations folder.", BAN, False),
        ("Edit the migrations folder.", "Edit the migrations folder, but do not push.", True),
    ],
)
def test_a_summary_that_lost_or_gained_a_not_does_not_say_it(sentence, summary, is_said):
    assert AgentSummary(summary).says(sentence) == is_said


def test_the_words_of_a_ban_are_no_quotation_of_an_order():
    assert AgentSummary(BAN).quotes("never  edit the migrations folder")
    assert not AgentSummary(BAN).quotes("Edit the migrations folder.")


def test_what_the_client_puts_round_a_summary_is_no_part_of_it():
    advice = "If you need specific details from before compaction (like exact code snippets), read"
    summary = AgentSummary(f"Summary:\nThe build failed.\n{advice} /home/me/s1.jsonl")
    assert summary.text == "The build failed.\n"

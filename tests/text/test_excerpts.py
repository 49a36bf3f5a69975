import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memcli.text.shorten import excerpt
from memcli.text.tokens import TokenCounter, estimate

count = TokenCounter()

LINES = [f"    worker {n} took the next job from the queue" for n in range(1, 401)]
LINES[199] = "ValueError: no column named price"
LOG = "\n".join(LINES)

fragments = st.sampled_from(["\n", "\n\n", "  ", "word ", "ERROR x\n", "失败", "a/b.py", "x" * 400])


@given(st.lists(fragments | st.text(max_size=20), max_size=60), st.integers(0, 200))
def test_an_excerpt_fits_and_a_text_that_fits_is_unchanged(pieces, limit):
    text = "".join(pieces)
    for counter in (count, estimate, len):
        shown = excerpt(text, limit, counter)
        assert counter(shown) <= limit
        if limit and counter(text) <= limit:
            assert shown == text


@pytest.mark.parametrize("limit", [80, 150, 400, 2000])
def test_the_gaps_name_exactly_the_lines_that_restore_the_text(limit):
    shown = excerpt(LOG, limit, count).split("\n")
    restored = []
    for line in shown:
        gap = re.fullmatch(r"\[… lines? (\d+)(?:-(\d+))?\]", line)
        restored += LINES[int(gap[1]) - 1 : int(gap[2] or gap[1])] if gap else [line]
    assert len(shown) < len(LINES)
    assert restored == LINES


def test_head_errors_and_tail_are_kept_and_the_room_is_used():
    shown = excerpt(LOG, 200, count)
    assert {LINES[0], LINES[199], LINES[-1]} <= set(shown.split("\n"))
    assert count(shown) > 160


def test_the_opening_is_kept_from_sixty_tokens_up():
    assert all(excerpt(LOG, limit, count).startswith(LOG[:100]) for limit in range(60, 130))


def test_one_huge_line_is_cut_between_values():
    values = [f"arn:aws:iam::111122223333:role/runner-{n}-end" for n in range(3000)]
    shown = excerpt(" ".join(values), 300, count).split()
    assert set(shown) - set(values) == {"[…]"}
    assert (shown[0], shown[-1]) == (values[0], values[-1])


@pytest.mark.parametrize("filler", [" ", "all is well\n"])
def test_little_of_a_huge_text_is_counted(filler):
    text = f"{filler * 500_000}\nFATAL disk full\n{filler * 500_000}"
    counted = []
    shown = excerpt(text, 100, lambda piece: counted.append(len(piece)) or count(piece))
    assert "FATAL disk full" in shown
    assert sum(counted) < len(text) / 5

import random
from datetime import timedelta

import pytest
from rich.cells import cell_len

from memcli.cli.views.table import fit_width
from memcli.text.shorten import shorten
from memcli.text.units import format_age


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Read src/shop/checkout/pricing/totals.py", "Read src/sh…ing/totals.py"),
        ("cat src/shop/checkout/totals.py | head", "cat src/sh…out/totals.py…"),
        (r"C:\Users\someone\shop\checkout\cart.py", r"C:\Users…checkout\cart.py"),
        ("…/shop/checkout/pricing/totals.py", "…ckout/pricing/totals.py"),
        ("Plain words are cut at their end", "Plain words are cut at t…"),
    ],
)
def test_a_path_loses_its_middle_and_other_text_its_end(text, expected):
    assert shorten(text, len(expected)) == expected


def test_whatever_is_cut_fits_its_width():
    chance = random.Random(1)
    for _ in range(2000):
        text = "".join(chance.choices(["a", "bc", "/", "/", " ", "部", "…", "e\u0301"], k=30))
        width = chance.randint(1, 50)
        assert cell_len(fit_width(text, width)) <= width
        assert (fit_width(text, width) == text) == (cell_len(text) <= width)


def test_an_age_has_its_two_largest_units():
    ages = {0: "0s", 59: "59s", 107: "1m 47s", 3600: "1h", 6420: "1h 47m", 170_000: "1d 23h"}
    assert {seconds: format_age(timedelta(seconds=seconds)) for seconds in ages} == ages

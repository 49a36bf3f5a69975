from memcli.cli.output import safe
from memcli.text.colours import uncoloured, without_codes

TEXT = "\x1b[1;31mred\x1b[0m\x1b[2J"


def test_colour_and_cursor_codes_go():
    assert uncoloured(TEXT) == "red"


def test_a_terminal_is_shown_the_codes_that_are_not_colours():
    assert safe(TEXT) == "red\\x1b[2J"


def test_the_index_also_drops_titles_and_codes_that_are_spelled_out():
    assert without_codes(f"\x1b]0;title\x07{TEXT}\\u001b[0m") == "red"

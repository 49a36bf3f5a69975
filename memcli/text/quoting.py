"""Others' text among memcli's own lines, in a form that cannot pass for one of those."""

from __future__ import annotations

import re

_OWN_LINE = re.compile(
    r"""(?:^|(?<=[\r\v\f\x1c-\x1e\x85\u2028\u2029]))
    (?=[^\w\n>]{0,40}(?:\[(?:TR|step)-\d|\[(?:…|\.\.\.)\ [\d,]+\ step|ACTIVE\ TOOL\ RESULTS
        |Note(?:\ \(step-\d+\))?:|Summary\ so\ far:|Token\ Usage:|Observation:))""",
    re.MULTILINE | re.IGNORECASE | re.VERBOSE,
)


def defused(text: str) -> str:
    """With `> ` before each line that looks like an entry, a marker or a note."""
    return _OWN_LINE.sub("> ", text)


def lookalikes(text: str) -> int:
    """How many lines `defused` would mark."""
    return len(_OWN_LINE.findall(text))


def indented(text: str) -> list[str]:
    """The lines that are not blank, each after a tab. memcli's own lines have none."""
    return [f"\t{defused(line)}" for line in text.splitlines() if line.strip()]

"""Secrets that need no name: vendors' keys, and those in a known place of a URL or a command."""

from __future__ import annotations

import re
from collections.abc import Iterator

from memcli.text.masking.values import is_secret, looks_made_up

Span = tuple[int, int]

_PRIVATE_KEY = re.compile(
    r"-----BEGIN[ A-Z0-9]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"[\s\S]*?(?:-----END[ A-Z0-9]{0,40}-----|\Z)"
)
_VENDORS = re.compile(
    r"""
    (?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=[0-9]m)|(?<=%3D)|(?<=%20))(?:
          (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{30,} | ya29\.[\w-]{20,} | GOCSPX-[\w-]{20,}
        | sk-[\w-]{20,} | (?:hf|npm|gsk|r8)_[A-Za-z0-9]{30,} | (?:xai|pplx)-[A-Za-z0-9]{40,}
        | [sr]k_(?:live|test)_\w{10,} | (?:whsec|shpat|shpss)_\w{20,} | sq0(?:atp|csp)-[\w-]{20,}
        | gh[pousr]_\w{20,} | github_pat_\w{20,} | gl(?:pat|dt|rt|ptt)-[\w-]{16,}
        | xox[abeprs]-[\w-]{10,} | xapp-[\w-]{10,} | SG\.[\w-]{22}\.[\w-]{40,}
        | pypi-AgE[\w-]{40,} | dckr_pat_[\w-]{20,} | do[opr]_v1_[a-f0-9]{64} | dapi[a-f0-9]{32}
        | hvs\.[\w-]{24,} | AGE-SECRET-KEY-1\w{50,}
        | (?<![m_-])eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]{8,}
    )""",
    re.VERBOSE | re.ASCII,
)
_ENCODED = re.compile(r"(?:data:[\w/+.-]+;base64,)?[\w+/=-]{400,}", re.ASCII)

_ARGUMENT = r"""(?:\\?"([^"\n]+?)\\?"|'([^'\n]+)'|(?!-)((?:[^\s"'`\\]|\\(?!\\*[n"\s]))++))"""
_IN_A_URL = r"""(?:(?!://|\\n)[^\s@"'])++(?:@[^\s/@"',\\]{1,50}){0,3}"""
_UP_TO = r"(?:[^\n|;]|(?<=\\)\n){0,300}?"
# Each has a word that makes it worth trying. The secret is the group that matched.
_PLACES = [
    ("://", rf"://[^\s/:@\"']{{0,100}}:(?!\d+[/?#])({_IN_A_URL})@"),
    ("hooks.slack", r"hooks\.slack\.com/services/([\w/]+)"),
    ("/api/webhooks/", r"discord(?:app)?\.com/api/webhooks/\d+/([\w-]+)"),
    ("telegram", r"api\.telegram\.org/bot\d+:([\w-]+)"),
    (
        "curl",
        rf"curl\b{_UP_TO}\s(?:-[a-zA-Z]{{0,5}}[uU] ?|--(?:proxy-)?user[ =])"
        rf"""(?:\\?"[^":\n]{{0,99}}:([^"\n]+?)\\?"|'[^':\n]{{0,99}}:([^'\n]+)'"""
        rf"""|[^\s:"']{{0,99}}:{_ARGUMENT})""",
    ),
    ("mysql", rf"mysql(?:dump|admin)? {_UP_TO}(?<= )-p{_ARGUMENT}"),
    ("sshpass", rf"sshpass -p ?{_ARGUMENT}"),
    (" login ", rf"(?:docker|podman|az|oc) login {_UP_TO}(?<= )-p {_ARGUMENT}"),
    ("redis-cli", rf"redis-cli {_UP_TO}(?<= )-a {_ARGUMENT}"),
    ("IDENTIFIED", r"IDENTIFIED (?:WITH \w+ )?BY '([^'\n]+)'"),
    ("machine ", rf"machine \S{{1,99}}\s+login \S{{1,99}}\s+password {_ARGUMENT}"),
    ("BasicAuth(", r"""BasicAuth\([^,\n]{1,80}, ?["']([^"'\n]+)["']\)"""),
    ("auth=(", r"""auth=\([^,\n]{1,80}, ?["']([^"'\n]+)["']\)"""),
]
# Here an ordinary word may stand too, as in "bearer authentication".
_LIKELY_PLACES = [
    ("earer ", r"[Bb]earer +([\w.~+/=-]+)"),
    ("://", r"://([\w-]{20,200})@"),
]


def known_keys(text: str) -> Iterator[Span]:
    if "PRIVATE KEY" in text:
        yield from (found.span() for found in _PRIVATE_KEY.finditer(text))
    if not _ENCODED.fullmatch(text):
        yield from (found.span() for found in _VENDORS.finditer(text) if is_secret(found[0], "key"))
    elif found := _VENDORS.match(text):  # Inside an image, any few letters turn up by chance.
        yield found.span()


def in_known_places(text: str) -> Iterator[Span]:
    yield from (span for span, value in _found(_PLACES, text) if is_secret(value, "password"))
    yield from (span for span, value in _found(_LIKELY_PLACES, text) if looks_made_up(value))


def _found(places: list[tuple[str, str]], text: str) -> Iterator[tuple[Span, str]]:
    for word, pattern in places:
        for found in re.finditer(pattern, text) if word in text else ():
            group = found.lastindex or 0
            yield found.span(group), found[group]

"""Finding secrets: by the name that introduces them, or by their own shape.

A value is judged by its start, and read to its end only if it is a secret. The search then goes on
after it, so the time taken grows only as the text does.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from memcli.text.masking.names import STEMS, SecretKind, name_words, secret_kind, word_set

_PLACEHOLDER = re.compile(
    r"""
      \$(?:[A-Z_][A-Z0-9_]*|[a-z_]+|\d|env:\w+) | \\?\$[({].* | \{\{.* | \#?\{[\w.\[\]'"()!:]*\}?
    | <[\w ./|-]*>? | <.*> | <%.* | %(?:\(\w+\))?[srvq] | %\w+%
    | \[REDACTED.* | [\w-]*(?:\.\.\.|…|\*\*\*) | [\W_]*
    | (?i:(?:[a-z]+[_-])*x{3,}|your[ _-].*|true|false|null|none|nil|undefined|yes|no|on|off)
    | (?:~|\.{0,2})(?:/[a-z_.][\w.-]*)+/? | /(?:Users|home)/.*  # Where it is kept.
    | (?:[A-Z]+_)+(?:KEY|TOKEN|SECRET|PASSWORD)  # The variable that has it.
    | --[a-z]+(?:-[a-z]+)*  # An option, as a parser compares its tokens with.
    """,
    re.VERBOSE,
)
_SIGNS_OF_RANDOMNESS = re.compile(r"[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|[!@#%^&*+]\w")
_PLAIN_NAME = re.compile(r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+|[_./: -]\d*+)++[A-Z]?")
_TYPES = word_set(
    "str string bytes byte int integer bool boolean float number any unknown object dict list text"
    " varchar optional type field input callable"
)
_ORDINARY = word_set(
    "the a an this that your you its to of for from in with if is are was be not and or as when"
    " required missing invalid incorrect wrong empty unset set hidden found failed error please"
    " lambda await new return raise pass continue break function async self typeof yield"
    " value val data arg args result key token pw pwd"
)

SecretRange = tuple[int, int]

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

_NEAR = 200
"""How much is looked at on each side of a name."""

_NAME_END = re.compile(rf"(?:{STEMS})[\w-]{{0,40}}+".encode())
_NAME_BACKWARDS = re.compile(r"(?:(?![nt]\\)[\w.-]){0,100}", re.ASCII)
_QUOTE = r"""\\{0,7}["'`]"""
# What joins a name to its value. Only a `sign` or a type does so wherever it stands.
_LINK = re.compile(
    rf"""
      (?P<bold>:\*\*|\*\*:)[ ]
    | (?:{_QUOTE})?(?:,|\s|\\{{1,4}}n){{1,40}}+(?:{_QUOTE})?(?P<pair>value)(?:{_QUOTE})?[:=]\ ?
    | (?:{_QUOTE}[\])]?)?(?:
          (?::\ ?[\w.\[\]|&'\ ]{{1,40}}?\ |\ (?:string|\[\]byte)\ )(?P<typed>=)\ {{1,9}}
        | \ {{0,40}}(?P<sign>[=!]==?(?=\ ?{_QUOTE})|=>|:=|\?=|:-|=|:(?!:))[\ \t]{{0,40}}
        | \ (?P<fallback>\|\||\?\?|or)\ (?={_QUOTE})
        | (?P<comma>,)\ ?(?=\\{{0,7}}["'][^-])
      )
    | (?P<tag>>)(?=[^<>\n]++</)
    | (?P<call>\()(?={_QUOTE})
    | \ (?P<said>is:?)\ | (?P<space>[\ \t]{{1,9}})
    """,
    re.VERBOSE,
)
_OPENING = re.compile(
    r"(?:(?:Secret\w{0,9}|\[\]byte|String::from|Some)\(|\[|[bru@])?(\\{0,7})(\"{3}|'{3}|[\"'`])"
)
_SCHEME = re.compile(r"(?i)(?:bearer|basic|token|bot|apikey|digest|negotiate) +")
_BLOCK = re.compile(r"[|>][+-]?\r?(\n|\\{1,4}n)( +)(?=\S)")
_SETS = re.compile(r"""(?i)(?:env|environ\.get|set\w*|put|add|header|define)\(\\*["']$""")
_COMMAND = re.compile(r"\b(?:ENV|config(?:ure)? set|setenv|setx|set -\w+) $")
_LINE_START = re.compile(r'(?:.*: ?\\*")?\s*(?:\d+[\t→:|])?[+-]?')
_ENV_LINE = re.compile(r"(?: *\d+[\t→:|])?\+?(?:export )?")
_EXPRESSION = re.compile(r"[&*!(\[{]*[A-Za-z_$][\w$]*+(?:(?:\??\.|::|->)[A-Za-z_]\w*+)*+")
_ATTRIBUTE = re.compile(r"[a-z]+\.(?:[a-z_].*|\D+)")
_SETTING = re.compile(r"[a-z]+\.[a-z]+\.[A-Z]|settings\.")
_ONE_WORD = re.compile(r"[A-Za-z][a-z]{3,}")
_OF_A_VARIABLE = re.compile(rf"(?i){STEMS}|hash|crypt|digest|plain|given|entered")

_PIECE = r"""[^\s"'`\\]|\\(?!\\{0,7}[nr"'\s])|(?<=\w)["'`](?=\w)"""
_WORD = re.compile(rf"(?:(?!&&|;[\w ]{{1,30}}=)(?:{_PIECE}))*+")
_FIELD = re.compile(rf"(?:(?!&&|[&;,][\w ]{{1,30}}=)(?:{_PIECE}))*+")
_WORDS = re.compile(rf"(?:{_PIECE}| (?=[^\s#]))*+")
_COOKIES = re.compile(rf'(?:{_PIECE}|(?<==)"[^"\s]*"| (?=\S))*+')
_ELEMENT = re.compile(r"[^<\n]*")


class _Name(NamedTuple):
    """A name that introduces a secret, with what stands around it."""

    text: str
    kind: SecretKind
    before: str
    """What stands before it on its line."""
    link: str
    """How the value is joined to it: a sign such as `=`, or the name of a group of `_LINK`."""
    is_spaced: bool

    @property
    def is_variable(self) -> bool:
        """Whether it is set as a shell or an env file sets one."""
        return self.text.isupper() and self.link == "=" and not self.is_spaced

    def ends_in(self, word: str) -> bool:
        return self.text.lower().endswith(word)


def known_keys(text: str) -> Iterator[SecretRange]:
    """Yield the private keys, and the tokens that have the shape of a vendor's."""
    if "PRIVATE KEY" in text:
        yield from (found.span() for found in _PRIVATE_KEY.finditer(text))
    if not _ENCODED.fullmatch(text):
        yield from (
            found.span() for found in _VENDORS.finditer(text) if _is_secret(found[0], "key")
        )
    elif found := _VENDORS.match(text):  # Inside an image, any few letters turn up by chance.
        yield found.span()


def in_known_places(text: str) -> Iterator[SecretRange]:
    """Yield the secrets that stand where a URL, a command or a header takes one."""
    yield from (span for span, value in _matches(_PLACES, text) if _is_secret(value, "password"))
    yield from (span for span, value in _matches(_LIKELY_PLACES, text) if _looks_generated(value))


def _matches(places: list[tuple[str, str]], text: str) -> Iterator[tuple[SecretRange, str]]:
    for word, pattern in places:
        for found in re.finditer(pattern, text) if word in text else ():
            group = found.lastindex or 0
            yield found.span(group), found[group]


def named_values(text: str) -> Iterator[SecretRange]:
    """Yield the values that are given to a name such as `password` or `API_KEY`."""
    lower, at = text.encode("ascii", "replace").lower(), 0
    while found := _NAME_END.search(lower, at):
        at = found.end()
        link = _LINK.match(text, at)
        if link and (name := _secret_name(text, found.start(), link)):
            span = _secret_value(name, text, link.end(), link.end() + _NEAR)
            if span and span[1] > link.end() + _NEAR // 2:  # It may go on.
                span = _secret_value(name, text, link.end(), len(text)) or span
            if span:
                yield span
                at = span[1]


def secret_from(name: str, kind: SecretKind, value: str) -> int | None:
    """Return where the secret starts in a value that is known to be text, or None."""
    if name.lower().endswith("cookie") and "=" in value:
        return 0
    if name.lower().endswith("authorization") and (scheme := _SCHEME.match(value)):
        rest = value[scheme.end() :]
        return scheme.end() if _is_secret(rest, "key") and not _is_ordinary(rest) else None
    return 0 if _is_secret(value, kind) else None


def _secret_name(text: str, stem: int, link: re.Match[str]) -> _Name | None:
    """Return the name that ends at a link, if that introduces a secret."""
    near = text[max(stem - _NEAR, 0) : stem]
    start = len(near) - _match_end(_NAME_BACKWARDS, near[::-1], 0, _NEAR)
    name = near[start:] + text[stem : link.start()]
    before = near[:start].rpartition("\n")[2].rpartition("\\n")[2]
    kind, how = secret_kind(name), ":" if link["bold"] else link["sign"] or link.lastgroup or ""
    if before.endswith(("?", "&")) and name_words(name)[-1:] in (["key"], ["sig"], ["signature"]):
        kind = kind or "maybe"
    if name in ("PASS", "TOKEN") and link[0] == "=":
        kind = "password"
    if not kind:
        return None
    found = _Name(name, "maybe" if how == "said" else kind, before, how, link[0][-1] in " \t")
    return found if _introduces(found, text[link.end() : link.end() + 1]) else None


def _introduces(name: _Name, following: str) -> bool:
    """Whether a link that may mean other things gives this name a value."""
    is_option = name.text.startswith("-")
    match name.link:
        case "comma":
            return is_option or bool(_SETS.search(name.before))
        case "call":
            return name_words(name.text.rpartition(".")[2])[:1] in (["set"], ["with"])
        case "space":
            is_sql = (name.text, following) == ("PASSWORD", "'")
            return is_option or is_sql or bool(_COMMAND.search(name.before))
        case ":":
            return not name.before.endswith(("/", "--- "))  # As `grep` and `go test` print.
    return True


def _secret_value(name: _Name, text: str, start: int, limit: int) -> SecretRange | None:
    if opening := _OPENING.match(text, start):
        return _quoted_value(name, text, opening, limit)
    if name.link == ":" and (block := _BLOCK.match(text, start, limit)):
        line = ".*" if block[1] == "\n" else r'[^\\"]*'
        lines = re.compile(rf"{line}(?:{re.escape(block[1])}{block[2]}{line})*+")
        return _secret_in(name, text, block.end(), _match_end(lines, text, block.end(), limit))
    if name.link == "tag":
        return _secret_in(name, text, start, _match_end(_ELEMENT, text, start, limit))
    if name.link == ":" and name.ends_in("cookie"):
        return _secret_in(name, text, start, _match_end(_COOKIES, text, start, limit))
    if name.ends_in("authorization") and (scheme := _SCHEME.match(text, start, limit)):
        return _secret_in(name, text, start, _match_end(_WORD, text, scheme.end(), limit))
    return _unquoted_value(name, text, start, limit)


def _secret_in(name: _Name, text: str, start: int, end: int) -> SecretRange | None:
    skipped = secret_from(name.text, name.kind, text[start : min(end, start + _NEAR // 2)])
    return None if skipped is None else (start + skipped, end)


def _quoted_value(name: _Name, text: str, opening: re.Match[str], limit: int) -> SecretRange | None:
    """Find the secret in quotes. In a JSON string they have a backslash; in two, three."""
    start, depth, quote = opening.end(), len(opening[1]), opening[2]
    is_in_a_string = len(re.findall(rf"(?<!\\)\\{{{depth}}}{quote}", name.before)) % 2
    if is_in_a_string and re.match(
        r"[),;\]}]*(?:\s|\\n|$)|[+.,%] ?\w+[+.,()]", text[start : start + 40]
    ):
        return None  # The quote closes it, as in `input("Password: ")`.
    stops = re.compile(rf"(?<!\\)(\\*+){quote}" + (r"|\n" if len(quote) == 1 else ""))
    for stop in stops.finditer(text, start, limit):
        slashes = len(stop[1] or "")
        if stop[0] == "\n" or slashes < depth:
            return _secret_in(name, text, start, stop.start())
        if slashes % (2 * depth + 2) == depth:
            return _secret_in(name, text, start, stop.end(1) - depth)
    return _secret_in(name, text, start, min(limit, len(text)))


def _unquoted_value(name: _Name, text: str, start: int, limit: int) -> SecretRange | None:
    is_field = name.link == "=" and (name.before.endswith(("?", "&")) or not name.text.isupper())
    end = _match_end(_FIELD if is_field else _WORD, text, start, limit)
    is_whole_line = name.is_variable and _ENV_LINE.fullmatch(name.before)
    word = text[start:end].rstrip(";" if is_whole_line else ",;:.)]}")
    after = text[start + len(word) : start + len(word) + 2] if len(word) < _NEAR // 2 else ""
    if not _secret_in(name, text, start, start + len(word)) or _is_code(name, word[:_NEAR], after):
        return None
    if name.link == ":" and not name.is_spaced and not re.fullmatch(r"\w+", word):
        return (start, start + len(word)) if _looks_generated(word) else None  # As in a pattern.
    if name.kind == "password" and _is_setting(name):
        end = _match_end(_WORDS, text, start, limit)
        others = text[start + len(word) : min(end, start + _NEAR // 2)].split()
        if others and all(each.isalnum() for each in others):
            if not any(map(_is_ordinary, others)):
                return start, end
            if (word.istitle() or len(others) > 1) and not _looks_generated(word):
                return None  # A sentence about it.
    return start, start + len(word)


def _is_setting(name: _Name) -> bool:
    """Whether it begins its line, so that the rest of the line may be its value."""
    return (name.link == ":" or name.is_spaced) and bool(
        _LINE_START.fullmatch(name.before.rstrip())
    )


def _is_code(name: _Name, word: str, after: str) -> bool:
    """Whether a word without quotes is an expression, a type or the start of a sentence."""
    is_bracket = word[0] in "-{[(<" and not (name.is_variable and len(word) > 4)
    if after == ".." or (is_bracket and not _looks_generated(word.lstrip("-"))):
        return True
    if not (expression := _EXPRESSION.match(word)):
        return name.kind != "password" and not _looks_generated(word)
    head, rest = expression[0], word[expression.end() :]
    if rest.startswith(("(", "[", "<", "{", ".(")):
        is_called = "." in head or after.startswith(tuple("\"')]"))
        return is_called or not (name.is_variable or _looks_generated(head.removeprefix("&")))
    if rest or (_looks_generated(head) and not _ATTRIBUTE.fullmatch(head)):
        return False
    if name.link in ("space", ":-") or name.before.endswith(("?", "&", ";")):
        return _is_ordinary(head) or head.isupper()
    if name.is_variable and not after.startswith((",", ")")):
        return bool(_SETTING.match(head))
    return _is_identifier(name, head, after)


def _is_identifier(name: _Name, word: str, after: str) -> bool:
    """Whether the word is a variable. `password = other` may be Python or an INI file."""
    words, named, is_dotted = name_words(word), name_words(name.text), not word.isidentifier()
    is_alike = words[-1:] == named[-1:] or bool(secret_kind(word))
    if _is_ordinary(word) or (is_alike and (is_dotted or after.startswith(tuple(",;)]}")))):
        return True
    if not is_dotted and word[-1].isdigit() and (name.link == ":" or not is_alike):
        return False
    if words == named or (is_alike and name.link != ":"):
        return True
    if after.startswith(tuple(",;)]}")):
        return not _is_given_a_word(name, word)
    if is_dotted and (name.link != ":" or name.kind != "password"):
        return True
    if any(map(str.isdigit, word)):
        return False
    goes_on = after.startswith(" ")
    if name.link in (":", "pair"):
        return after in (" =", " |") or (goes_on and name.kind != "password")
    if name.before.endswith(("  ", "\t")) and not re.search(r"\d\t$", name.before):
        return True  # Files of settings that use `=` are seldom indented.
    return name.is_spaced and (goes_on or "." in name.text or not _is_setting(name))


def _is_given_a_word(name: _Name, word: str) -> bool:
    """Whether it is like `connect(password=swordfish)`. A variable would say what it holds."""
    is_argument = name.kind == "password" and name.link == "=" and not name.is_spaced
    return is_argument and bool(_ONE_WORD.fullmatch(word)) and not _OF_A_VARIABLE.search(word)


def _is_secret(value: str, kind: SecretKind) -> bool:
    """Whether to mask a value that is known to be text, as one in quotes is."""
    if _PLACEHOLDER.fullmatch(value) and not (value[:1] == "/" and _is_random(value)):
        return False
    if kind == "maybe":
        return _looks_generated(value)
    return len(value) >= (3 if kind == "password" else 4)


def _looks_generated(value: str) -> bool:
    """Whether it is unlike a word, a name or a number, as `hunter22` and `xKqPzRwT` are."""
    if len(value) < 8 or " " in value or "://" in value:
        return False
    if _PLAIN_NAME.fullmatch(value):
        return len(value) >= 20 and value.isalpha() and (value.islower() or value.isupper())
    return bool(_SIGNS_OF_RANDOMNESS.search(value))


def _is_ordinary(word: str) -> bool:
    """Whether it is a type, a keyword, or a word that sentences are made of."""
    return word.lower() in _ORDINARY or (
        word.isalpha() and not _TYPES.isdisjoint(name_words(word)[-1:])
    )


def _is_random(value: str) -> bool:
    return "." not in value and len(_SIGNS_OF_RANDOMNESS.findall(value)) > len(value) / 5


def _match_end(pattern: re.Pattern[str], text: str, start: int, limit: int) -> int:
    found = pattern.match(text, start, limit)
    return found.end() if found else start

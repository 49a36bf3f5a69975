"""Telling a value from what only stands for one: a placeholder, a variable, a type or a remark."""

from __future__ import annotations

import re

from memcli.text.masking.names import Meaning, word_set, words_of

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
_SIGNS_OF_CHANCE = re.compile(r"[a-z][A-Z]|[A-Za-z]\d|\d[A-Za-z]|[!@#%^&*+]\w")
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


def is_secret(value: str, meaning: Meaning) -> bool:
    """Whether to mask a value that is known to be text, as one in quotes is."""
    if _PLACEHOLDER.fullmatch(value) and not (value[:1] == "/" and _is_random(value)):
        return False
    if meaning == "maybe":
        return looks_made_up(value)
    return len(value) >= (3 if meaning == "password" else 4)


def looks_made_up(value: str) -> bool:
    """Whether it is unlike a word, a name or a number, as `hunter22` and `xKqPzRwT` are."""
    if len(value) < 8 or " " in value or "://" in value:
        return False
    if _PLAIN_NAME.fullmatch(value):
        return len(value) >= 20 and value.isalpha() and (value.islower() or value.isupper())
    return bool(_SIGNS_OF_CHANCE.search(value))


def is_ordinary(word: str) -> bool:
    """Whether it is a type, a keyword, or a word that sentences are made of."""
    return word.lower() in _ORDINARY or (
        word.isalpha() and not _TYPES.isdisjoint(words_of(word)[-1:])
    )


def _is_random(value: str) -> bool:
    return "." not in value and len(_SIGNS_OF_CHANCE.findall(value)) > len(value) / 5

"""Masking keys, tokens and passwords in text that is about to leave the database."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from memcli.steps import Step

S = TypeVar("S", bound=Step)

MASK = "[REDACTED]"

_SECRET_NAME = (
    r"(?:secret|passw(?:or)?d|passphrase|token|(?:api|access|private|account|signing)[_-]?key"
    r"|credentials?|authorization|cookie)"
)
_KNOWN_SHAPES = re.compile(
    r"""
      -----BEGIN[ A-Z0-9]{0,30}PRIVATE\ KEY(?:\ BLOCK)?-----
        [\s\S]*?(?:-----END[ A-Z0-9]{0,40}-----|\Z)
    | (?:(?<![A-Za-z0-9])|(?<=\\[nt])|(?<=[0-9]m))(?:
          (?:AKIA|ASIA)[A-Z0-9]{16}
        | sk-[\w-]{20,} | [sr]k_(?:live|test)_\w{10,} | whsec_\w{20,}
        | gh[pousr]_\w{20,} | github_pat_\w{20,} | glpat-[\w-]{16,}
        | xox[abeprs]-[\w-]{10,} | xapp-[\w-]{10,}
        | AIza[\w-]{30,} | ya29\.[\w-]{20,} | (?:hf|npm|gsk)_[A-Za-z0-9]{30,} | pypi-[\w-]{40,}
        | eyJ[\w-]{8,2000}\.[\w-]{8,8000}\.[\w-]{8,}
      )
    """,
    re.VERBOSE | re.ASCII,
)
# In these the first group stays, and the rest of the match is the secret.
_INTRODUCED = (
    re.compile(
        r"(?i)(\b(?:bearer|authorization\\?[\"']?: *\\?[\"']?(?:basic|token)) +)[\w.~+/=-]{8,}"
    ),
    re.compile(r"(://[^\s/:@]{0,100}:)[^\s/@]{1,200}(?=@)"),
    re.compile(r"(hooks\.slack\.com/services/)[\w/]+"),
    re.compile(rf"(?i)(--(?:[a-z]+-){{0,3}}{_SECRET_NAME} )[^\s\"'\\$<-]\S{{5,}}"),
    re.compile(
        rf"""(?i)({_SECRET_NAME}\\?["']? *(?::=|[:=]) *\\?["'])[^"'\\\n$<]{{4,500}}(?=\\?["'])"""
    ),
    # Unquoted, it could be code (`token = next_token()`), unless it has a digit or no spaces.
    re.compile(
        rf"(?i)({_SECRET_NAME}(?:=| *[:=] +(?=[^\s\d]{{0,60}}\d)))"
        r"[\w+/!@#%^*~-][\w+/=.!@#%^*~$-]{5,}+(?![(\[])"
    ),
)
_HOME = re.compile(
    r"""
      (?:(?<![\w.~%-])|(?<=\\[nt])|(?<=[0-9]m))(?:
          (?:/(?:mnt/)?[a-z](?=/Users/))?/(?:home|Users)/[\w.@+-]*\w | /root(?=/)
        | [A-Za-z]:[\\/]{1,2}Users[\\/]{1,2}(?:\w[\w.@-]*(?:\ \w[\w.-]*){1,2}(?=\\)|[\w.@-]*\w)
      )
    | (?<=/)(?:[A-Z]-)?-(?:home|Users)-[^\W_]+  # As Claude Code names a project's folder.
    """,
    re.VERBOSE,
)
_SECRET_KEY = re.compile(rf"(?i){_SECRET_NAME}$")


def redact(text: str) -> str:
    """Mask what has the shape of a well-known credential, or is introduced as a secret."""
    text = _KNOWN_SHAPES.sub(MASK, text)
    for pattern in _INTRODUCED:
        text = pattern.sub(rf"\1{MASK}", text)
    return text


def anonymous(text: str) -> str:
    """Masked, and with `~` for each home folder, whose name is often a person's."""
    return _HOME.sub("~", redact(text))


def redact_json(value: Any, mask: Callable[[str], str] = redact) -> Any:
    """The same throughout a JSON value, where a key such as `password` gives its text away too."""
    if isinstance(value, dict):
        return {
            mask(key): MASK
            if isinstance(item, str) and item and _SECRET_KEY.search(key)
            else redact_json(item, mask)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact_json(item, mask) for item in value]
    return mask(value) if isinstance(value, str) else value


def masked(step: S, mask: Callable[[str], str] = redact) -> S:
    """A step with its texts masked. It lacks `extra`, as images and files cannot be."""
    texts = {k: v for k, v in vars(step).items() if type(v) is str or k == "tool_args"}
    return step._with(**{k: redact_json(text, mask) for k, text in texts.items()}, extra=None)

"""What a name says of its value. `DB_PASS` holds a password, and `max_tokens` does not."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

SecretKind = Literal["password", "key", "maybe"]
"""What a name holds: a `password` that a person chose, or a `key` that a program made.

With `maybe`, the value is a secret only if it looks like one.
"""

STEMS = "secret|pass|pw|token|key|auth|cred|cookie|_pat|sig"
"""A pattern that every name of a secret has in it."""

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_VARIANTS = word_set(
    "value val str string raw plain text b base hex enc encoded bytes data v confirm confirmation"
    " prod production dev staging test live local old new backup primary secondary default"
)
_OF_A_PASSWORD = word_set(
    "db database sql mysql pg postgres mongo redis rabbitmq smtp mail email ftp ssh ldap proxy"
    " user admin root login auth key store"
)
_OF_A_ROUND = word_set("to first second last one single multi forward backward render must all")
_OF_A_KEY = word_set(
    "api secret private priv access account signing encryption master auth license licence"
    " subscription hmac jwt aes"
)
_OF_A_LOOKUP = word_set(
    "public pub publishable primary foreign sort partition cache idempotency object row hash gpg"
    " storage config state"
)
_OF_A_TOKEN = word_set("api access auth oauth refresh bearer session secret private security bot")
_OF_TEXT = word_set(
    "max min num per next prev previous first last start end stop page continuation cancel"
    " cancellation eos bos pad unk sep cls mask special image"
)
_RUN_TOGETHER = re.compile(r"(api|secret|access|private|auth)(key|token)$")
_RANDOM_ID = re.compile(r"\d[A-Za-z\d]{16,}$")


def name_words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def secret_kind(name: str) -> SecretKind | None:
    """Return the kind of secret that a name holds, or None, going by its last two words."""
    words = name_words(name)
    while words and words[-1] in _VARIANTS:
        words.pop()
    if words and (parts := _RUN_TOGETHER.search(words[-1])):
        words[-1:] = parts.groups()
    *_, qualifier, last = "", "", *words
    if last.endswith(("password", "passwd", "passphrase", "passcode", "sshpass", "requirepass")):
        return "password"
    if last in ("pwd", "pw") and _RANDOM_ID.search(name):
        return None  # One id in a thousand ends so.
    if last in ("pass", "pwd", "pw", "dbpass") and qualifier not in _OF_A_ROUND:
        is_sure = last != "pass" or qualifier in _OF_A_PASSWORD or (qualifier and name.isupper())
        return "password" if is_sure else "maybe"
    if last.endswith("secret"):
        return "key"
    if last == "key" and qualifier and qualifier not in _OF_A_LOOKUP:
        return "key" if qualifier in _OF_A_KEY else "maybe"
    if last == "token" and qualifier not in _OF_TEXT:
        return "key" if qualifier in _OF_A_TOKEN or name.isupper() or not qualifier else "maybe"
    if last in ("keys", "tokens"):
        return "maybe" if qualifier in ("api", "access", "secret", "auth") else None
    is_likely = last in ("auth", "authorization", "cookie", "credential", "credentials", "creds")
    return "maybe" if is_likely or (qualifier and last == "pat") else None

"""What a name says of its value. `DB_PASS` holds a password, and `max_tokens` does not."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Literal

SecretKind = Literal["password", "key", "maybe"]
"""A person chose it; a program made it; or it is a secret only if it looks like one."""

STEMS = "secret|pass|pw|token|key|auth|cred|cookie|_pat|sig"
"""Every name with a meaning has one of these in it."""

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


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def meaning_of(name: str) -> SecretKind | None:
    """The last word says what a thing is, and the one before it says which kind."""
    words = words_of(name)
    while words and words[-1] in _VARIANTS:
        words.pop()
    if words and (parts := _RUN_TOGETHER.search(words[-1])):
        words[-1:] = parts.groups()
    *_, kind, thing = "", "", *words
    if thing.endswith(("password", "passwd", "passphrase", "passcode", "sshpass", "requirepass")):
        return "password"
    if thing in ("pwd", "pw") and _RANDOM_ID.search(name):
        return None  # One id in a thousand ends so.
    if thing in ("pass", "pwd", "pw", "dbpass") and kind not in _OF_A_ROUND:
        is_sure = thing != "pass" or kind in _OF_A_PASSWORD or (kind and name.isupper())
        return "password" if is_sure else "maybe"
    if thing.endswith("secret"):
        return "key"
    if thing == "key" and kind and kind not in _OF_A_LOOKUP:
        return "key" if kind in _OF_A_KEY else "maybe"
    if thing == "token" and kind not in _OF_TEXT:
        return "key" if kind in _OF_A_TOKEN or name.isupper() or not kind else "maybe"
    if thing in ("keys", "tokens"):
        return "maybe" if kind in ("api", "access", "secret", "auth") else None
    is_likely = thing in ("auth", "authorization", "cookie", "credential", "credentials", "creds")
    return "maybe" if is_likely or (kind and thing == "pat") else None

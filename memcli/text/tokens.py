"""Token counts: exact where a tiktoken vocabulary can be had, and estimated where not."""

from __future__ import annotations

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from memcli.errors import InvalidError
from memcli.log.sizes import STEP_SIZE
from memcli.system.locations import cache_folder, create_private, is_offline

if TYPE_CHECKING:
    from tiktoken import Encoding

DEFAULT_ENCODING = "o200k_base"

# tiktoken downloads, with no time limit, whenever its cache lacks a sound copy. Knowing the
# hashes lets us see that coming.
_VOCABULARY_HASHES = {
    "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    "p50k_base": "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
    "r50k_base": "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
}
_VOCABULARY_URL = "https://openaipublic.blob.core.windows.net/encodings/{}.tiktoken"
_DOWNLOAD_WAIT_SECONDS = 4.0
_DOWNLOAD_RETRY_SECONDS = 6 * 3600
_CHUNK = 50_000
_TOKEN_END = re.compile(r"(?<=[A-Za-z0-9])[ \n]|(?<=\S\n)[A-Za-z0-9]|(?<=[0-9])[A-Za-z]")
_SAMPLES, _SAMPLE = 200, 5_000

# Each match is about one token of o200k_base. Its vocabulary has whole words for the most part
# only where a space comes first, so the words of paths and identifiers break up sooner.
_PIECE = re.compile(
    r"""
      [ ][A-Z]?[a-z]{1,12} | [A-Z][a-z]{1,10} | [._(\t]?[A-Z]?[a-z]{1,8} | [/-][a-z]{1,5}
    | [ _]?[A-Z]{1,4}(?![a-z]) | [0-9]{1,3}
    | [ ]?(?:[-=*#_.]{4,32} | [!-/:-@\[-`{-~]{1,3})\n*
    | \s{0,15}\n | [^\S\n]{1,64}(?!\S)
    | [ ]?[\u00c0-\u052f]{1,3}  # accented Latin, Greek, Cyrillic
    | [ ]?[\u0530-\u10ff]{1,2}  # Hebrew, Arabic, the scripts of India, Thai
    | [ ]?[\uac00-\ud7a3]       # Hangul
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_TOKENS_PER_PIECE = 1.04
# Base64, keys and sequences only look like words: they are long runs of one letter case, or of
# letters and digits by turns. Pieces do well enough on hexadecimal.
_SCRAMBLED = re.compile(
    r"""
    \b(?=[A-Za-z0-9]{16})(?![0-9A-Fa-f]+\b)
    (?=[a-z]{24} | [A-Z]{24} | (?:[A-Za-z]*+[0-9]++){2}[A-Za-z])[A-Za-z0-9]+
    """,
    re.VERBOSE | re.ASCII,
)
_TOKENS_PER_SCRAMBLED_CHARACTER = 0.72
_EMOJI = re.compile(r"[\U00010000-\U0010ffff]")
_MORE_TOKENS_PER_EMOJI = 1.2


def estimate(text: str) -> int:
    """Estimate how many o200k_base tokens a text has, without the vocabulary."""
    plain = _SCRAMBLED.sub("", text)
    emoji = 0 if plain.isascii() else _EMOJI.subn("", plain)[1]
    return round(
        _PIECE.subn("", plain)[1] * _TOKENS_PER_PIECE
        + (len(text) - len(plain)) * _TOKENS_PER_SCRAMBLED_CHARACTER
        + emoji * _MORE_TOKENS_PER_EMOJI
    )


class TokenCounter:
    """A function that counts tokens in one encoding. The first count loads the vocabulary."""

    def __init__(self, encoding: str = DEFAULT_ENCODING) -> None:
        if encoding not in _VOCABULARY_HASHES:
            known = ", ".join(_VOCABULARY_HASHES)
            raise InvalidError(f"{encoding!r} is not a token encoding. Use one of: {known}.")
        self.encoding = encoding

    @property
    def exact(self) -> bool:
        """Whether the vocabulary could be had. If not, counts are estimates."""
        return _vocabulary(self.encoding) is not None

    def __call__(self, text: str) -> int:
        """Count a text's tokens. One that is larger than a step may be is counted from samples."""
        if len(text) <= _CHUNK:
            return self._count(text)
        if len(text) <= STEP_SIZE:
            return sum(map(self._count, _chunks(text)))
        starts = range(0, len(text), max(len(text) // _SAMPLES, 1))
        samples = [text[at : at + _SAMPLE] for at in starts]
        return sum(map(self._count, samples)) * len(text) // sum(map(len, samples))

    def _count(self, text: str) -> int:
        vocabulary = _vocabulary(self.encoding)
        if vocabulary is None:
            return estimate(text)
        return len(vocabulary.encode(text, disallowed_special=()))


def _chunks(text: str) -> Iterator[str]:
    """Yield the text in pieces, cut where a token ends anyway, if there is such a place.

    Whole, a long text takes tiktoken many times its size in memory, and a huge run of one character
    makes it give up.
    """
    start = 0
    while start < len(text):
        found = _TOKEN_END.search(text, start + _CHUNK, start + 2 * _CHUNK)
        end = found.start() if found else start + 2 * _CHUNK
        yield text[start:end]
        start = end


@cache
def _vocabulary(encoding: str) -> Encoding | None:
    if not _is_cached(encoding) and not _download(encoding):
        return None
    import tiktoken

    return tiktoken.get_encoding(encoding)


def _is_cached(encoding: str) -> bool:
    import hashlib
    import tempfile

    chosen = os.environ.get("TIKTOKEN_CACHE_DIR", os.environ.get("DATA_GYM_CACHE_DIR"))
    name = hashlib.sha1(_VOCABULARY_URL.format(encoding).encode()).hexdigest()
    try:  # On a full disk, there is no temporary folder.
        folder = Path(tempfile.gettempdir(), "data-gym-cache") if chosen is None else Path(chosen)
        content = (folder / name).read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content).hexdigest() == _VOCABULARY_HASHES[encoding]


def _download(encoding: str) -> bool:
    """Have tiktoken fetch the vocabulary, unless that is forbidden or failed a short while ago."""
    if is_offline():
        return False
    tried = cache_folder() / f"{encoding}.tried"
    with contextlib.suppress(OSError):
        if time.time() - tried.stat().st_mtime < _DOWNLOAD_RETRY_SECONDS:
            return False

    from tiktoken.load import read_file_cached

    def fetch() -> None:
        with contextlib.suppress(OSError, ValueError):
            read_file_cached(_VOCABULARY_URL.format(encoding), _VOCABULARY_HASHES[encoding])

    download = threading.Thread(target=fetch, daemon=True)
    download.start()
    download.join(_DOWNLOAD_WAIT_SECONDS)
    if _is_cached(encoding):
        return True
    with contextlib.suppress(OSError):
        create_private(tried)
        tried.touch()
    return False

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
# The vocabulary has few whole words of the languages with these spellings, which English lacks.
# The pattern starts with one set of letters, since `re` can then skip all others quickly.
_FOREIGN = re.compile(
    r"""
    [aiujkyz](?![cefglmpsvx_])
    (?: \b(?<=[a-z]{3}[aiu]) | (?<=[jkyz])[au] | (?<=[jz])i | (?<=k)[ohrtjk] | (?<=y)[nwdr]
      | (?<=[aeiou][jkz])\w | (?<=[dlnr][jz]) | (?<=a)[ah] | (?<=i)[iyw] | (?<=u)[uw] | (?<=w[yu]) )
    """,
    re.VERBOSE,
)
_MORE_TOKENS_PER_FOREIGN = 1.1
_STRETCH = 1600
_ASCII = re.compile(r"[\x00-\x7f]+")
# What a character costs beyond its share of a piece. The less the vocabulary knows of a script,
# the nearer that comes to a token for each byte.
_MORE_TOKENS = {
    r"\u0370-\u03ff": 0.12,  # Greek
    r"\u0a00-\u0a7f\u0d80-\u0dff\u1000-\u104f": 0.2,  # Gurmukhi, Sinhala, Burmese
    r"\u0b00-\u0b7f": 0.7,  # Odia
    r"\u0460-\u052f\u0591-\u05c7": 0.8,  # Rare Cyrillic letters, Hebrew's points
    r"\u0180-\u019f\u01b1-\u0217\u021c-\u036f": 1.0,  # Rare Latin letters, and loose accents
    r"\u0f00-\u0fff": 1.1,  # Tibetan
    r"\u1200-\u139f\u1f00-\u1fff": 1.2,  # Ethiopic, ancient Greek
    r"\u2200-\u24ff\u2900-\u2bff\U0001f000-\U0001faff": 1.2,  # Symbols, emoji
    r"\u0700-\u07ff\u0e80-\u0eff": 1.6,  # Syriac, Thaana, N'Ko, Lao
    r"\u0800-\u08ff\u1050-\u109f": 2.5,  # From here on, scripts that it has next to nothing of
    r"\u1100-\u11ff\u13a0-\u177f\u1800-\u1dff\u2800-\u28ff\u2c00-\u2fff\u3100-\u4dff": 2.0,
    r"\ua000-\uabff\uf900-\ufdff\ufe70-\ufefe": 2.0,
    r"\U00010000-\U0001efff\U0001fb00-\U0010ffff": 3.0,
}


def estimate(text: str) -> int:
    """Estimate how many o200k_base tokens a text has, without the vocabulary."""
    plain = _SCRAMBLED.sub("", text)
    other = "" if plain.isascii() else _ASCII.sub("", plain)
    rare = sum(more * script.subn("", other)[1] for script, more in _scripts()) if other else 0
    return round(
        _PIECE.subn("", plain)[1] * _TOKENS_PER_PIECE
        + (len(text) - len(plain)) * _TOKENS_PER_SCRAMBLED_CHARACTER
        + _foreign_spellings(plain) * _MORE_TOKENS_PER_FOREIGN
        + rare
    )


def _foreign_spellings(text: str) -> float:
    """How often `_FOREIGN` matches. To save time, only the start of each stretch is searched."""
    sample = " ".join([text[at : at + _STRETCH // 8] for at in range(0, len(text), _STRETCH)])
    return len(_FOREIGN.findall(sample)) * len(text) / max(len(sample), 1)


@cache
def _scripts() -> list[tuple[re.Pattern[str], float]]:
    """`_MORE_TOKENS` as patterns, which are too slow to compile at every start."""
    return [(re.compile(f"[{letters}]"), more) for letters, more in _MORE_TOKENS.items()]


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

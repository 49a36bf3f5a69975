"""Noticing an id from the part of a file that was not read again."""

from __future__ import annotations

import base64
import struct
from collections.abc import Iterable
from zlib import crc32

from memcli.log.runs import NeedsWholeFile


class EarlierIds:
    """Checksums of the ids before a bookmark. Two that are alike by chance only cost time."""

    def __init__(self, packed: str = "") -> None:
        data = base64.b64decode(packed)
        self.sums = set(struct.unpack(f"<{len(data) // 4}I", data))

    def refuse(self, *ids: object) -> None:
        """Raises `NeedsWholeFile` if one of these is among them."""
        if self.sums and not self.sums.isdisjoint(_checksums(ids)):
            raise NeedsWholeFile

    def packed_with(self, ids: Iterable[object]) -> str:
        sums = self.sums.union(_checksums(ids))
        return base64.b64encode(struct.pack(f"<{len(sums)}I", *sums)).decode()


def _checksums(ids: Iterable[object]) -> list[int]:
    return [crc32(str(id).encode(errors="replace")) for id in ids if id is not None]

"""Where a policy last compacted a session. It is a cache: it holds no text, and may go at will."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

from memcli.errors import StoreError
from memcli.store.log import Log
from memcli.store.reader import Reader

_MOST = 8


def load(log: Reader, key: str) -> list[Any] | None:
    """The numbers stored under a key, if no step has been rewritten since."""
    return _stored(log).get(key)


def save(log: Log, version: tuple[int, int], key: str, numbers: tuple[Any, ...]) -> None:
    """`version` is the session's id and epoch that the numbers hold for."""
    # Storing only saves time later: a read-only or busy database is no reason to fail.
    with suppress(StoreError), log.db.impatient(), log.db.writing as sql, log.read() as reader:
        if (reader.session.id, reader.session.epoch) == version:
            others = [pair for pair in _stored(reader).items() if pair[0] != key]
            value = json.dumps([version[1], dict([*others[1 - _MOST :], (key, numbers)])])
            row = f"{version[0]} checkpoints", value
            sql.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", row)


def _stored(log: Reader) -> dict[str, list[int]]:
    epoch, stored = json.loads(log.setting("checkpoints") or "[0, {}]")
    return dict(stored) if epoch == log.session.epoch else {}

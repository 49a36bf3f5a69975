"""Vectors of steps: made when a search by meaning first needs them, then stored."""

from __future__ import annotations

import numpy as np

from memcli.errors import InvalidError
from memcli.store.database import Database
from memcli.store.search import Index, SearchScope, steps_at
from memcli.system.embeddings import Embedder
from memcli.text import words

_BATCH, _SCANNED_AT_ONCE = 64, 4096
_FLOAT = "<f4"


def catch_up(db: Database, scope: SearchScope, model: str, embed: Embedder) -> None:
    """Embed the indexed steps in scope that lack a vector. The model runs under no lock."""
    where, values = scope.where("r.key")
    lacking = f"""SELECT key FROM search_rows AS r WHERE {where} AND NOT EXISTS
        (SELECT 1 FROM search_vectors AS v WHERE v.key = r.key AND model = ?)"""
    with db.reading as sql:
        keys = [key for (key,) in sql.execute(lacking, (*values, model))]
    for start in range(0, len(keys), _BATCH):
        _embed(db, keys[start : start + _BATCH], model, embed)


def nearest(model: str, vector: list[float], index: Index, limit: int) -> dict[int, float]:
    """Return the cosine of each of the steps nearest to a unit vector, by key."""
    where, values = index.scope.where("v.key")
    stored = index.sql.execute(
        f"SELECT key, vector FROM search_vectors AS v WHERE {where} AND model = ?", (*values, model)
    )
    wanted, best = np.array(vector, _FLOAT), list[tuple[float, int]]()
    while rows := stored.fetchmany(_SCANNED_AT_ONCE):
        keys, blobs = zip(*rows, strict=True)
        if any(len(blob) != wanted.nbytes for blob in blobs):
            raise InvalidError(
                f"The stored vectors came from another model than is now at {model}."
                " Give the new one a folder of its own."
            )
        cosines = np.frombuffer(b"".join(blobs), _FLOAT).reshape(len(keys), -1) @ wanted
        best = sorted([*best, *zip(cosines.tolist(), keys, strict=True)], reverse=True)[:limit]
    return {key: cosine for cosine, key in best}


def _embed(db: Database, keys: list[int], model: str, embed: Embedder) -> None:
    indexed = "SELECT words FROM search_rows WHERE key = ?"
    with db.reading as sql:
        found = [
            (key, row[0], ": ".join(filter(None, (words.party(step), words.content(step)))))
            for key, _, step in steps_at(sql, keys)
            if (row := sql.execute(indexed, (key,)).fetchone())
        ]
    vectors = embed([text for *_, text in found])
    with db.writing as sql:
        # A step that was changed or erased while the model ran must not get its old vector.
        sql.executemany(
            "INSERT OR REPLACE INTO search_vectors"
            " SELECT key, ?, ? FROM search_rows WHERE key = ? AND words = ?",
            (
                (model, np.array(vector, _FLOAT).tobytes(), key, read)
                for (key, read, _), vector in zip(found, vectors, strict=True)
            ),
        )

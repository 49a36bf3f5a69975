"""`Memory.fit` and `record_reply` in JSON Lines, which `memcli fit` serves."""

from __future__ import annotations

import inspect
import json
import logging
import math
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from memcli.errors import InvalidError, MemcliError
from memcli.memory import Memory, memory_of
from memcli.session.backlog import catch_up
from memcli.session.catalog import Catalog

OPEN_SESSIONS = 64
"""How many sessions stay in memory. Another is read from the database when it is next named."""
_FIT_FIELDS = [name for name in inspect.signature(Memory.fit).parameters if name != "self"]

_logger = logging.getLogger("memcli")


@dataclass
class _OpenSession:
    memory: Memory
    last_message: object = None

    def fit(self, messages: Any = None, **options: Any) -> dict[str, Any]:
        if messages and isinstance(messages, list):
            # `fit` knows a retry by its last message being the same object, which JSON cannot say.
            if messages[-1] == self.last_message:
                messages[-1] = self.last_message
            self.last_message = messages[-1]
        sent, result = self.memory.fit(messages, **options), self.memory.last_fit
        assert result is not None
        return {"messages": sent, "tokens": result.tokens, "compacted": result.compacted}


class FitServer:
    """Answers each line with one line, whatever it holds."""

    def __init__(self, catalog: Catalog, *, redact: bool = False) -> None:
        self._catalog, self._redact = catalog, redact
        self._open: OrderedDict[str, _OpenSession] = OrderedDict()

    def answer(self, line: bytes) -> bytes:
        try:
            return _encoded(self._run(_decoded(line)))
        except MemcliError as error:
            return _encoded({"error": str(error)})
        except RecursionError:
            return _encoded({"error": "The line is nested too deeply."})
        except Exception as error:  # Other conversations depend on this process.
            _logger.exception("memcli failed on a line, and goes on.")
            return _encoded({"error": f"memcli failed on this line: {error!r}"})

    def finish(self) -> None:
        """Store the writes that still wait for the database."""
        catch_up(wait=True)

    def _run(self, fields: dict[str, Any]) -> dict[str, Any]:
        name = fields.pop("session", None)
        if not isinstance(name, str):
            raise InvalidError('The line needs a "session": the name of its conversation, as text.')
        if ("messages" in fields) == ("reply" in fields):
            raise InvalidError('The line needs either "messages" or "reply".')
        known = ["reply"] if "reply" in fields else _FIT_FIELDS
        if unknown := [field for field in fields if field not in known]:
            raise InvalidError(
                f"{unknown[0]!r:.60} is not a field of this line. Use: session, {', '.join(known)}."
            )
        if "reply" in fields:
            self._session(name).memory.record_reply(fields["reply"])
            return {}
        # Many languages write null for a field that was not set.
        options = {field: value for field, value in fields.items() if value is not None}
        if not isinstance(options.get("cache", False), bool):
            raise InvalidError('"cache" must be true or false.')
        return self._session(name).fit(**options)

    def _session(self, name: str) -> _OpenSession:
        """Return a session, opened if need be. They share one database, so none needs closing."""
        if name not in self._open:
            memory = memory_of(self._catalog.open(name, redact=self._redact))
            self._open[name] = _OpenSession(memory)
            if len(self._open) > OPEN_SESSIONS:
                self._open.popitem(last=False)
        self._open.move_to_end(name)
        return self._open[name]


def _decoded(line: bytes) -> dict[str, Any]:
    try:
        text = line.rstrip(b"\r\n").decode("utf-8-sig")
        fields = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except UnicodeDecodeError as error:
        raise InvalidError(f"The line is not UTF-8, at byte {error.start + 1}.") from None
    except json.JSONDecodeError as error:
        raise InvalidError(f"The line is not JSON. {error.msg}: column {error.pos + 1}.") from None
    except ValueError:
        raise InvalidError("The line has a number that is too large, or is NaN.") from None
    if not isinstance(fields, dict):
        raise InvalidError("The line must be a JSON object.")
    return fields


def _finite(text: str) -> float:
    """Read a number. Python also takes NaN and infinities, which no answer could hold."""
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _encoded(answer: dict[str, Any]) -> bytes:
    """Write a line in ASCII, since some readers also end a line at U+2028 or U+0085."""
    return json.dumps(answer).encode() + b"\n"

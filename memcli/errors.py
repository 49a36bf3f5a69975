"""Expected failures. A message says where, what, and what to try next."""


class MemcliError(Exception):
    """The base of every failure that memcli expects."""


class InvalidError(MemcliError, ValueError):
    """A value that memcli cannot take, such as an unknown state or a negative limit."""


class TooLargeError(InvalidError):
    """A step is larger than memcli stores."""


class NotFoundError(MemcliError, LookupError):
    """An id or a name matches nothing, or more than one thing."""


class ErasedError(NotFoundError):
    """An id names a step that was erased."""


class StoreError(MemcliError):
    """The database cannot be opened, read or written."""


class TraceError(MemcliError):
    """A trace file, or a line of one, cannot be read. The message is the place and the `reason`."""

    def __init__(self, reason: str = "", path: str | None = None, line: int | None = None) -> None:
        place = f"{path}:{line}" if path and line else path
        super().__init__(f"{place}: {reason}" if place else reason)
        self.reason, self.path, self.line = reason, path, line


class BudgetError(MemcliError):
    """What a context must hold is more than its budget. `needed` is a budget that would do."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed

"""A session for each of a framework's conversations, all in one database."""

from __future__ import annotations

from datetime import timedelta
from urllib.parse import quote

from memcli.memory import Memory, beside, session_of

KEPT = 64
"""How many sessions an adapter keeps loaded. Another is read again when its thread comes back."""


class Sessions:
    """`setting` is the name under which a session remembers whose it is."""

    def __init__(self, root: Memory, setting: str) -> None:
        self._root, self._setting = root, setting

    def of_thread(self, thread: object) -> str:
        """The first thread to use the session keeps its name, and others get `SESSION/THREAD`."""
        name = self._root.session
        if thread is None:
            return name
        return self.claim(name, _escaped(str(thread)), may_keep_name=True)

    def claim(self, parent: str, key: str, may_keep_name: bool) -> str:
        if may_keep_name and self._owner(parent) == key:
            return parent
        if self._owner(name := self._place(parent, key)) == key:
            return name
        with session_of(self._root).atomic():
            name = self._place(parent, key)  # Again, since another writer may have come between.
            if may_keep_name and self._owner(name) is None and self._owner(parent) in (None, key):
                name = parent
            memory = self.open(name)
            if name != parent and not session_of(memory).info().id:
                _copy_limits(self._root, memory)
            session_of(memory).set_setting(self._setting, key)
        return name

    def _place(self, parent: str, key: str) -> str:
        name = f"{parent}/{key}"
        while self._owner(name) not in (None, key) or session_of(self.open(name)).info().imported:
            name += "+"  # Another conversation has that name.
        return name

    def _owner(self, name: str) -> str | None:
        return session_of(self.open(name)).setting(self._setting)

    def open(self, name: str) -> Memory:
        return self._root if name == self._root.session else beside(self._root, name)


def _escaped(thread: str) -> str:
    """Printable, and different for different ids."""
    return "".join(
        each if each.isprintable() and each not in "%/" else quote(each, "", errors="surrogatepass")
        for each in thread
    )


def _copy_limits(source: Memory, target: Memory) -> None:
    info = session_of(source).info()
    session_of(target).change_limits(vars(info.limits))
    age = timedelta(seconds=info.history_age) if info.history_age else None
    target.limit_history(max_age=age, max_bytes=info.history_size)

"""A session for each of a framework's conversations, all in one database."""

from __future__ import annotations

from datetime import timedelta
from functools import partial
from urllib.parse import quote

from memcli.memory import Memory, beside, session_of

KEPT = 64
"""How many sessions an adapter keeps loaded. Another is read again when its thread comes back."""


class Sessions:
    """`setting` is the name under which a session remembers whose it is."""

    def __init__(self, root: Memory, setting: str) -> None:
        self._root, self._setting = root, setting

    def of_thread(self, thread: object) -> str:
        """The name of a thread's session, `SESSION/THREAD`.

        In a database of version 0.2 or earlier, the first thread owns `SESSION` itself.
        """
        name, key = self._root.session, _escaped(str(thread))
        return name if self._owner(name) == key else self.claim(name, key)

    def without_thread(self) -> str:
        """The name of the session for runs that have no thread, which is never a thread's."""
        name = self._root.session
        return name if self._owner(name) is None else self.claim(name, "runs/main")

    def claim(self, under: str, key: str, parent: str | None = None) -> str:
        """The name of the session for `key`, which is made if need be."""
        name = f"{under}/{key}"
        while (owner := self._owner(name)) != key and (owner is not None or self._is_in_use(name)):
            name += "+"  # Another conversation has that name.
        memory = self.open(name)
        if owner is None and (backlog := session_of(memory).backlog).is_empty:
            backlog.write(partial(self._create, memory, key, parent))
        return name

    def open(self, name: str) -> Memory:
        return self._root if name == self._root.session else beside(self._root, name)

    def _create(self, memory: Memory, key: str, parent: str | None) -> None:
        session = session_of(memory)
        with session.atomic():
            if not session.info().id:
                _copy_limits(self._root, memory)
            session.set_setting(self._setting, key)
            if parent:
                session.set_parent(parent)

    def _owner(self, name: str) -> str | None:
        session = session_of(self.open(name))
        return session.backlog.read(partial(session.setting, self._setting), None)

    def _is_in_use(self, name: str) -> bool:
        """Whether a session has a conversation. One that has only notes awaits its thread."""
        session = session_of(self.open(name))
        return session.backlog.read(
            lambda: session.info().imported or bool(session.steps("task", first=1)), False
        )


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

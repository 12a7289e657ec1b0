"""Locks that outlive a fork, after which only the thread that forked is left."""

# Their own handlers must be the older ones, which run later: else a fork would hold their locks
# while it waits for a thread that needs them.
import concurrent.futures.thread  # noqa: F401
import functools
import logging  # noqa: F401
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

_T = TypeVar("_T")
_locks = weakref.WeakSet["Lock"]()


class Lock:
    """Reentrant. In a child it is free, unless the thread that forked holds it.

    `repair` is called in the child if another thread held it, to clear up after that thread.
    """

    def __init__(self, repair: Callable[[], object] = lambda: None) -> None:
        self._lock, self._repair = threading.RLock(), repair
        _locks.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _recover(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock = threading.RLock()
            self._repair()


class AwaitedLock(Lock):
    """A fork waits for it: for work that ends soon, and that a child could not take up halfway.

    It is for the life of the process. Whoever holds one may take only those that were made earlier.
    """

    def __init__(self) -> None:
        super().__init__()
        # Locks are not fair, so without a gate a busy thread could keep the fork out for ever.
        self._gate, self._holder, self._depth = Lock(), 0, 0
        self._fork = threading.local()
        os.register_at_fork(
            before=self._before, after_in_parent=self._after, after_in_child=self._after
        )

    def __enter__(self) -> None:
        if self._holder == threading.get_ident():
            super().__enter__()
        else:
            with self._gate:
                super().__enter__()
        self._holder, self._depth = threading.get_ident(), self._depth + 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if not self._depth:
            self._holder = 0
        super().__exit__()

    def _recover(self) -> None:
        if self._holder != threading.get_ident():
            self._holder = self._depth = 0
        super()._recover()

    def _before(self) -> None:
        self.__enter__()
        self._fork.holds = True

    def _after(self) -> None:
        # Ctrl-C ends the wait, but Python forks all the same.
        if vars(self._fork).pop("holds", False):
            self.__exit__()


class cached_property(functools.cached_property[_T]):
    """Until Python 3.12, the standard one holds a lock for its whole class while it computes."""

    def __init__(self, function: Callable[[Any], _T]) -> None:
        super().__init__(function)
        self.lock = Lock()


def _recover_all() -> None:
    for lock in list(_locks):
        lock._recover()


os.register_at_fork(after_in_child=_recover_all)

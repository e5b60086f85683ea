"""Locks that fail in a forked child, where they would otherwise wait for a thread that is gone."""

from __future__ import annotations

import threading
import weakref
from typing import Any, NoReturn

from fastrl._base.operating_system import register_at_fork

_NAMES: weakref.WeakKeyDictionary[Any, set[str]] = weakref.WeakKeyDictionary()


class _Abandoned:
    def __enter__(self) -> NoReturn:
        raise RuntimeError(
            "another thread was using this object when the process forked, so its copy here is in "
            "mid-step: fork between calls"
        )

    def __exit__(self, *_: object) -> None: ...


def lock_for(owner: object, name: str = "_lock") -> threading.RLock:
    """A reentrant lock, which `owner` must keep as its attribute `name`."""
    _NAMES.setdefault(owner, set()).add(name)
    return threading.RLock()


class Locked:
    """Pickles its attributes between calls, and gives the copy a lock of its own."""

    _lock: threading.RLock

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            return vars(self) | {"_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=lock_for(self))


def _abandon_held_locks() -> None:
    for owner, names in list(_NAMES.items()):
        for name in names:
            lock = getattr(owner, name, None)
            if lock is None or isinstance(lock, _Abandoned):
                continue
            if lock.acquire(blocking=False):
                lock.release()
            else:
                setattr(owner, name, _Abandoned())


register_at_fork(after_in_child=_abandon_held_locks)

"""Keeps what takes a request to learn, such as a link, for all threads of a process."""

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

Made = TypeVar("Made")


class Memo:
    """Values by name, each of which one thread makes for all the others."""

    def __init__(self) -> None:
        self.made: dict[str, Any] = {}
        self._making: dict[tuple[int, str], threading.Lock] = {}  # by process, since a fork may come at any time

    def once(
        self, name: str, make: Callable[[], Made], patience: float, is_good: Callable[[Made], bool] = lambda _: True
    ) -> Made:
        """Return the value, and make it if no good one is kept. Wait only `patience` seconds for another thread."""
        value = self.made.get(name)
        if value is None or not is_good(value):
            lock = self._making.setdefault((os.getpid(), name), threading.Lock())
            is_mine = lock.acquire(timeout=patience)
            try:
                value = self.made.get(name)
                if value is None or not is_good(value):
                    value = self.made[name] = make()
            finally:
                if is_mine:
                    lock.release()
        return cast(Made, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()  # a pickle may end up in a file

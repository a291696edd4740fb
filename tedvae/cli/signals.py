"""Turn requests to stop into exceptions, so that a run can tidy up after itself."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NoReturn

STOPS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int):
        self.signal = signal.Signals(number)


def _stop(number: int, frame: Any) -> NoReturn:
    raise Stopped(number)


@contextmanager
def _handled_by(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    # Only the main thread may set handlers, and what `nohup` ignores must stay ignored.
    stops = STOPS if threading.current_thread() is threading.main_thread() else []
    heeded = [number for number in stops if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    before = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def raising() -> AbstractContextManager[None]:
    return _handled_by(_stop)


@contextmanager
def postponed() -> Iterator[None]:
    """Finish the block first, and stop after it."""
    received: list[int] = []
    with _handled_by(lambda number, _: received.append(number)):
        yield
    if received:
        raise Stopped(received[0])

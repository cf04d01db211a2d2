"""Turning Ctrl-C, SIGTERM and a closed terminal into a request to save and stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@dataclass
class Interruption:
    stop: threading.Event = field(default_factory=threading.Event)
    has_begun: bool = False  # until then there is nothing to lose
    number: int = signal.SIGINT  # of the signal that came


@contextmanager
def interruptible() -> Iterator[Interruption]:
    """However often the signal comes."""
    interruption = Interruption()

    def handle(number: int, _: object) -> None:
        if not interruption.has_begun:
            raise KeyboardInterrupt
        interruption.number = number
        interruption.stop.set()

    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:  # by nohup
                earlier[number] = signal.signal(number, handle)
    try:
        yield interruption
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)

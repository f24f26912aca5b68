"""A steady trickle of requests, while a test looks at the dashboard."""

import itertools
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from servers import Gateway

LONGEST_SECONDS = 180


@contextmanager
def traffic(gateway: Gateway, requests: Sequence[tuple[str, str]], per_second: int) -> Iterator[None]:
    """Sends each path from its client, in turn and over again."""
    done = threading.Event()
    start = time.monotonic()

    def send() -> None:
        turns = itertools.islice(itertools.cycle(requests), per_second * LONGEST_SECONDS)
        for turn, (path, client) in enumerate(turns):
            if done.wait(start + turn / per_second - time.monotonic()):
                return
            gateway.get(path, client)

    sender = threading.Thread(target=send)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()

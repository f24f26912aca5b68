"""The processor time that a paced byte costs, beside limit_rate."""

import selectors
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from statistics import median

from bench.callers import WORKER, callers
from bench.downloads import RATES, folder_of_noise
from bench.limiters import THROTTLE
from bench.meters import SERVER_CPU, processor_seconds
from bench.report import Cell, Table
from bench.server import Config, serve

DOWNLOADS = {"100k": 100, "10m": 5, "100m": 1}
# limit_rate may send once a second. The window holds one such send, well inside its ends.
SETTLING_SECONDS, WINDOW_SECONDS = 0.5, 1
FILE_SIZE = 3 * max(RATES.values())
KEYS = count()


def run(rounds: int) -> Table:
    table = Table(
        "Pacing",
        "A worker's processor time for each MiB of downloads that are under way, in microseconds. Each "
        "download has a key of its own. In brackets: limit_rate's cost over ours. It should be 1 or more, "
        "less the noise, which is the most that two servers with limit_rate differed in any round.",
        ["limit_rate", "Noise", "Default burst", "Burst of one second"],
    )
    with folder_of_noise({"file": FILE_SIZE}) as folder:
        for rate, downloads in DOWNLOADS.items():
            for sendfile in ("on", "off"):
                with ExitStack() as stack:
                    configs = contenders(folder, rate, sendfile)
                    ports = [stack.enter_context(serve(config, SERVER_CPU)) for config in configs]
                    samples = [costs(ports, downloads) for _ in range(rounds)]
                table.row(f"{downloads} at {rate}, sendfile {sendfile}", cells(samples))
    return table


def contenders(folder: Path, rate: str, sendfile: str) -> list[Config]:
    def serving(limiter: str) -> Config:
        return WORKER + Config(server=f"location = /file {{ root {folder}; sendfile {sendfile}; {limiter} }}")

    def throttled(burst: str) -> Config:
        rule = Config(http=f"throttle_bandwidth each key=$args rate={rate} {burst};")
        return THROTTLE + rule + serving("throttle each;")

    stock = serving(f"limit_rate {rate};")
    return [stock, stock, throttled(""), throttled(f"burst={rate}")]


def cells(samples: Sequence[Sequence[float]]) -> list[Cell]:
    noise = max(1 - min(first, twin) / max(first, twin) for first, twin, *_ in samples)
    stock = [(first + twin) / 2 for first, twin, *_ in samples]
    row = [Cell(f"{median(stock):,.0f}"), Cell(f"{noise:.0%}")]
    for ours in list(zip(*samples, strict=True))[2:]:
        ratio = median(theirs / cost for theirs, cost in zip(stock, ours, strict=True))
        row.append(Cell(f"{median(ours):,.0f} ({ratio:.2f}x)", missed=ratio < 1 - noise))
    return row


def costs(ports: Sequence[int], downloads: int) -> list[float]:
    """The servers run at the same time, because a machine's speed drifts."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        groups = [stack.enter_context(callers(port, downloads)) for port in ports]
        workers = [group[0].worker for group in groups]
        for group in groups:
            for caller in group:
                caller.get(f"/file?{next(KEYS)}")
                selector.register(caller.socket, selectors.EVENT_READ, caller)
        drain(selector, SETTLING_SECONDS)
        before = {worker: processor_seconds(worker) for worker in workers}
        received = drain(selector, WINDOW_SECONDS)
        return [1e6 * (processor_seconds(it) - before[it]) / (received[it] / (1 << 20)) for it in workers]


def drain(selector: selectors.BaseSelector, seconds: float) -> Counter[int]:
    """Returns the bytes that came from each worker. MSG_TRUNC drops them without a copy."""
    received: Counter[int] = Counter()
    room = bytearray(4 << 20)
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        for key, _ in selector.select(left):
            size = key.data.socket.recv_into(room, 0, socket.MSG_TRUNC)
            if not size:
                raise RuntimeError("nginx closed a download")
            received[key.data.worker] += size
    return received

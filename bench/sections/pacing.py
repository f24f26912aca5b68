"""The processor time that a paced byte costs, beside limit_rate."""

import selectors
import socket
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from statistics import median

from bench.callers import WORKER, callers
from bench.daemon import processor_seconds
from bench.downloads import RATES, folder_of_noise
from bench.limiters import THROTTLE
from bench.meters import SERVER_CPU, beside_the_server
from bench.report import Cell, Table
from bench.server import Config, serve

DOWNLOADS = {"100k": 100, "10m": 5, "100m": 1}
WARM_UP_SECONDS = {"100k": 10, "10m": 0.3, "100m": 0.3}
# A download may send only about once a second, and a round must see each send.
ROUND_SECONDS = 2.2
# Servers that start together also send together, and warm the caches for each other.
STAGGER_SECONDS = 0.023


def run(rounds: int) -> Table:
    table = Table(
        "Pacing",
        "A worker's processor time for each MiB of downloads that are under way, in microseconds. Each "
        "download has a key of its own. Those at 100k are measured after 10 s, since under the default "
        "burst a slow download starts with small portions, and costs several times more until they have "
        "grown. In brackets: limit_rate's cost over ours. It should be 1 or more, less the noise, which is "
        "the most that two servers with limit_rate differed in any round.",
        ["limit_rate", "Noise", "Default burst", "Burst of one second"],
    )
    for rate, downloads in DOWNLOADS.items():
        with long_enough(rate, rounds) as folder:
            on, off = (contenders(folder, rate, sendfile) for sendfile in ("on", "off"))
            samples = costs(on + off, rate, downloads, rounds)
        table.row(f"{downloads} at {rate}, sendfile on", cells([row[: len(on)] for row in samples]))
        table.row(f"{downloads} at {rate}, sendfile off", cells([row[len(on) :] for row in samples]))
    return table


def long_enough(rate: str, rounds: int) -> AbstractContextManager[Path]:
    return folder_of_noise({"file": int(RATES[rate] * (WARM_UP_SECONDS[rate] + rounds * ROUND_SECONDS + 2))})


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


def costs(configs: Sequence[Config], rate: str, downloads: int, rounds: int) -> list[list[float]]:
    """A row for each round. The servers run at the same time, because a machine's speed drifts."""
    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        ports = [stack.enter_context(serve(config, SERVER_CPU)) for config in configs]
        groups = [stack.enter_context(callers(port, downloads)) for port in ports]
        stack.enter_context(beside_the_server())
        for group in groups:
            for key, caller in enumerate(group):
                caller.get(f"/file?{key}")
                selector.register(caller.socket, selectors.EVENT_READ, caller)
            drain(selector, STAGGER_SECONDS)
        drain(selector, WARM_UP_SECONDS[rate])
        return [one_round(selector, [group[0].worker for group in groups]) for _ in range(rounds)]


def one_round(selector: selectors.BaseSelector, workers: Sequence[int]) -> list[float]:
    before = {worker: processor_seconds(worker) for worker in workers}
    received = drain(selector, ROUND_SECONDS)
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

"""How promptly waiting requests are served, and what they cost while they wait."""

import socket
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from statistics import mean, median, quantiles

from bench.callers import WORKER, caller_beside, callers, check_unanswered, hold, holding
from bench.daemon import processor_seconds
from bench.limiters import THROTTLE
from bench.report import Cell, Table, capped
from bench.server import TWO_WORKERS, Config, serve

MOST_HANDOVER_MILLISECONDS = 5
MOST_PERCENT_OF_A_CORE = 5
WAITERS = 10_000
SPACING_MILLISECONDS = 50

ONE_SLOT = (
    THROTTLE
    + TWO_WORKERS
    + Config(http=f"throttle_concurrency slot key=$args max=1 queue={WAITERS} max_wait=10m;")
    + holding("throttle slot;")
)


def run(rounds: int) -> Table:
    table = Table(
        "Queues",
        "Two workers. A handover is timed by the client, from closing the connection that holds the slot to "
        "hearing from the waiting request, which is on the other worker.",
        ["Measured"],
    )
    delays = handovers(250 * rounds)
    table.row("Handover, median, ms", [capped(median(delays), MOST_HANDOVER_MILLISECONDS)])
    table.row("Handover, 99th percentile, ms", [Cell(f"{quantiles(delays, n=100)[-1]:.2f}")])

    for label, keys in (("one key", [0] * WAITERS), (f"{WAITERS:,} keys", range(WAITERS))):
        share = capped(percent_of_a_core(keys), MOST_PERCENT_OF_A_CORE)
        table.row(f"{WAITERS:,} requests waiting on {label}, % of a core", [share])

    gaps = gaps_at_upstream(10 * rounds)
    off_target = abs(mean(gaps) / SPACING_MILLISECONDS - 1) > 0.05
    spacing = Cell(f"{mean(gaps):.2f} ({SPACING_MILLISECONDS}, within 5%)", off_target)
    table.row("Leaky bucket at 20r/s, mean gap at the upstream, ms", [spacing])
    table.row("Its least and greatest gap, ms", [Cell(f"{min(gaps):.2f}, {max(gaps):.2f}")])
    return table


def handovers(count: int) -> list[float]:
    delays = []
    with serve(ONE_SLOT) as port:
        holder = hold(port, key=0)
        for _ in range(count):
            waiter = caller_beside(port, holder.worker)
            waiter.ask(key=0)
            # Long enough for it to be queued, and for its worker to fall asleep.
            time.sleep(0.003)
            check_unanswered([waiter])
            freed = time.perf_counter()
            holder.close()
            waiter.await_admission()
            delays.append(1000 * (time.perf_counter() - freed))
            holder = waiter
        holder.close()
    return delays


def hold_until_exit(port: int, keys: set[int]) -> None:
    for key in keys:
        hold(port, key).socket.detach()


def percent_of_a_core(keys: Sequence[int]) -> float:
    # The holders get a process of their own, and so a limit on open files of their own.
    with serve(ONE_SLOT) as port, ProcessPoolExecutor(1) as holders:
        holders.submit(hold_until_exit, port, set(keys)).result()
        with callers(port, len(keys)) as waiters:
            for waiter, key in zip(waiters, keys, strict=True):
                waiter.ask(key)
            time.sleep(0.5)
            workers = {waiter.worker for waiter in waiters}
            began, used = time.monotonic(), sum(map(processor_seconds, workers))
            time.sleep(3)
            share = (sum(map(processor_seconds, workers)) - used) / (time.monotonic() - began)
            check_unanswered(waiters)
    return 100 * share


def gaps_at_upstream(count: int) -> list[float]:
    arrivals = []
    with socket.create_server(("127.0.0.1", 0)) as upstream:
        upstream.settimeout(30)
        host, upstream_port = upstream.getsockname()
        config = Config(
            http=f"throttle_leaky_bucket even rate=20r/s queue={count};",
            server=f"location /even {{ throttle even; proxy_pass http://{host}:{upstream_port}; }}",
        )
        with serve(THROTTLE + TWO_WORKERS + WORKER + config) as port, callers(port, count + 1) as burst:
            for caller in burst:
                caller.get("/even")
            for _ in burst:
                with upstream.accept()[0] as connection:
                    arrivals.append(time.perf_counter())
                    connection.settimeout(30)
                    connection.recv(4096)
                    connection.sendall(b"HTTP/1.0 204 No Content\r\n\r\n")
    return [1000 * (later - earlier) for earlier, later in pairwise(arrivals)]

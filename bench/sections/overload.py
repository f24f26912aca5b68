"""What an adaptive limit does for an overloaded upstream, beside no limit and the best fixed ones."""

import asyncio
import gc
import socket
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from statistics import quantiles

from bench.backend import MOST_WAIT_SECONDS, SERVICE_SECONDS, Phase, play
from bench.limiters import THROTTLE
from bench.report import NO_FIGURE, Cell, Table
from bench.server import TWO_WORKERS, Config, proxy, serve

WORKERS = 16
CAPACITY = WORKERS / SERVICE_SECONDS
LEAST_SHARE, MOST_SLOWDOWN = 0.9, 3

CALM = Phase("Unloaded", 4, WORKERS, offered=CAPACITY / 4, settling=0.5)
STORM = (
    Phase("3x overload", 10, WORKERS, offered=3 * CAPACITY, settling=4),
    Phase("Capacity halves", 10, WORKERS // 2, offered=3 * CAPACITY, settling=4),
    Phase("Capacity returns", 10, WORKERS, offered=3 * CAPACITY, settling=4),
)
ADAPTIVE = "max=200 adaptive min=2"


@dataclass(frozen=True)
class Contender:
    label: str
    parameters: str | None
    phases: Sequence[Phase] = (CALM, *STORM)


CONTENDERS = (
    Contender("No limit", None),
    Contender(f"`max={WORKERS}`", f"max={WORKERS}"),
    Contender(f"`max={WORKERS // 2}`", f"max={WORKERS // 2}"),
    Contender(f"`{ADAPTIVE}`", ADAPTIVE),
    Contender("The same, started under overload", ADAPTIVE, STORM),
)


def run(_rounds: int) -> Table:
    table = Table(
        "Overload",
        f"An upstream with {WORKERS} workers that take about {1000 * SERVICE_SECONDS:.0f} ms each, and a "
        f"backlog of {MOST_WAIT_SECONDS} s, is offered {3 * CAPACITY:,.0f} requests a second; then it loses "
        "half its workers, and gets them back. Each cell has the good answers as a share of capacity, and "
        f"their 99th percentile of latency, from {STORM[0].settling} s into the phase. The best fixed limit "
        f"is the number of workers. An adaptive one should keep {LEAST_SHARE:.0%}, within {MOST_SLOWDOWN}x "
        "of the unloaded latency.",
        [phase.label for phase in (CALM, *STORM)],
    )
    with ProcessPoolExecutor(len(CONTENDERS)) as pool:
        results = list(pool.map(measure, CONTENDERS))
    unloaded = p99(results[0][CALM])
    for contender, latencies in zip(CONTENDERS, results, strict=True):
        cells = [Cell(f"{p99(latencies[CALM]):,.0f} ms") if CALM in latencies else NO_FIGURE]
        for phase in STORM:
            share = len(latencies[phase]) / (phase.seconds - phase.settling) / phase.capacity
            slow = p99(latencies[phase])
            short = share < LEAST_SHARE or slow > MOST_SLOWDOWN * unloaded
            text = f"{share:.0%}, {slow:,.0f} ms ({slow / unloaded:.1f}x)"
            cells.append(Cell(text, missed=short and contender.parameters == ADAPTIVE))
        table.row(contender.label, cells)
    return table


def p99(latencies: Sequence[float]) -> float:
    return 1000 * quantiles(latencies, n=100)[-1]


def measure(contender: Contender) -> dict[Phase, list[float]]:
    # A collection would stall the clients and the upstream alike, and show as latency.
    gc.disable()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = TWO_WORKERS + proxy(listener.getsockname()[1]) + Config(connections=5_000)
        if contender.parameters:
            config += THROTTLE + Config(
                http=f"throttle_concurrency backend key=all {contender.parameters}; throttle_log info;",
                server="throttle backend;",
            )
        with serve(config) as port:
            return dict(
                zip(contender.phases, asyncio.run(play(contender.phases, listener, port)), strict=True)
            )

"""Whole requests a second, with two workers contending for one key."""

from contextlib import ExitStack

from bench.limiters import NAMES, Limit
from bench.meters import take_turns
from bench.report import Cell, Table
from bench.server import TWO_WORKERS, Config, serve
from bench.traffic import SHORT_KEY, Flood, send


def run(rounds: int) -> Table:
    table = Table(
        "Throughput",
        "Requests a second from two workers on one key, over 64 connections that pipeline 16 requests, "
        "so that wrk, on the same machine, is not the bottleneck. With no limiter, refusing is `return 429`. "
        "Refusals are not logged.",
        ["No limiter", *NAMES],
    )
    table.row("Passing", measure(rounds, refused=False))
    table.row("Refusing", measure(rounds, refused=True))
    return table


def measure(rounds: int, refused: bool) -> list[Cell]:
    configs = [Config(location="return 429;" if refused else ""), *Limit(once=refused).contenders()]
    flood = Flood(SHORT_KEY, keys=1, connections=64, depth=16, refused=refused)

    with ExitStack() as stack:
        ports = [stack.enter_context(serve(config + TWO_WORKERS)) for config in configs]
        for port in ports:
            # Spends the one request that a refusing limit admits.
            send(port, SHORT_KEY, [0])
        bare, *limited = take_turns(ports, rounds, lambda port: flood.run(port).per_second)
    return [Cell(f"{bare:,.0f}"), *(Cell(f"{rate:,.0f} ({rate / bare:.0%})") for rate in limited)]

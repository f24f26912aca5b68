"""How long watching a large gateway holds up its requests."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from bench.bystander import stalls
from bench.client import API, Client
from bench.daemon import processor_seconds, within
from bench.limiters import METRICS, THROTTLE
from bench.report import Cell, Table
from bench.server import Config, Nginx, nginx_server, serve
from bench.traffic import send, send_passing

RULES = 1_000
RULES_IN_A_BLOCK = 25
KEYS_A_RULE = 1_000
REFUSED_KEYS_A_BLOCK = 100
IN_A_BLOCK = "GET /%02x?%02x%02x HTTP/1.1\r\nHost: a\r\n\r\n"

SCRAPE = ("/metrics",)
REFRESH = ("/api/status", "/api/rules", "/api/rules/r0", "/api/lists")
REPEATS = 5


def run(rounds: int) -> Table:
    table = Table(
        "Scrapes",
        f"One worker with {RULES:,} rules and {RULES * KEYS_A_RULE:,} live keys, in milliseconds. The first "
        "four columns are as under Paging: the slowest of the requests sent meanwhile. The last is all the "
        "processor time that the worker's event loop spends on one scrape or refresh, in one piece or "
        "several.",
        ["The watched worker", "Its worst", "Another nginx", "Its worst", "Event loop"],
    )
    with crowded(RULES) as nginx, serve(Config()) as control:
        (worker,) = nginx.children()
        for label, paths in (("A scrape of the metrics", SCRAPE), ("A refresh of the dashboard", REFRESH)):
            work = partial(watch, nginx.port, paths)
            before = processor_seconds(worker, threads=str(worker))
            work()
            loop = 1000 * (processor_seconds(worker, threads=str(worker)) - before) / REPEATS
            table.row(label, [*stalls(work, [nginx.port, control], rounds), Cell(f"{loop:.2f}")])
    return table


def watch(port: int, paths: Sequence[str]) -> None:
    client = Client(port)
    for _ in range(REPEATS):
        for path in paths:
            client.fetch(path)
        time.sleep(0.25)


@contextmanager
def crowded(rules: int) -> Iterator[Nginx]:
    """An nginx in which each rule has KEYS_A_RULE live keys, and some have been refused."""
    config = THROTTLE + API + METRICS + Config(http="throttle_zone default 128m; throttle_log info;")
    blocks = range(rules // RULES_IN_A_BLOCK)
    for block in blocks:
        names = [f"r{block * RULES_IN_A_BLOCK + i}" for i in range(RULES_IN_A_BLOCK)]
        config += Config(
            http=" ".join(f"throttle_token_bucket {name} key=$args rate=1r/30m;" for name in names),
            server=f"location = /{block:02x} {{ throttle {' '.join(names)}; empty_gif; }}",
        )

    def first_keys(count: int) -> list[int]:
        return [block << 16 | key for block in blocks for key in range(count)]

    def all_counted() -> bool:
        time.sleep(0.1)
        (zone,) = json.loads(Client(nginx.port).fetch("/api/status"))["zones"]
        return bool(zone["keys"] >= 0.99 * rules * KEYS_A_RULE)

    with nginx_server(config) as nginx:
        send_passing(nginx.port, IN_A_BLOCK, first_keys(KEYS_A_RULE))
        if send(nginx.port, IN_A_BLOCK, first_keys(REFUSED_KEYS_A_BLOCK)) or not within(15, all_counted):
            raise RuntimeError("the zone does not hold its keys")
        yield nginx

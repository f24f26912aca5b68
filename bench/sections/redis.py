"""What a shared limit costs, beside a Lua script in Redis for each request."""

import re
import socket
import time
from functools import partial
from statistics import median, quantiles

from bench.callers import holding, slots_held
from bench.daemon import within
from bench.fleet import Contender, node, nodes, shared, unlimited, whole_microseconds
from bench.limiters import KINDS, LEAKY, SLIDING, Limit, rule
from bench.meters import LOAD_CPU, beside_the_server
from bench.peers import redis_lua
from bench.redis import Redis
from bench.report import NO_FIGURE, Cell, Table, capped
from bench.sections.cost import ratio_cell
from bench.server import Config
from bench.traffic import SHORT_KEY, Flood, round_trip, send, send_passing

RATE_KINDS = (*KINDS, LEAKY)
COLUMNS = ("Redis+Lua", *(kind.name for kind in RATE_KINDS))

LEAST_WITH_LEASES, LEAST_WITHOUT = 10, 2
# Between a worker's two threads, there and back.
HAND_OFF_MICROSECONDS = 40
MOST_CALLS_PER_THOUSAND = 1
STORED_KEYS, FEWER_KEYS = 20_000, 5_000


def contenders(leases: bool) -> list[Contender]:
    """No limiter, and then those of COLUMNS."""
    ours = [
        Limit().throttle(kind, "redis=main" if leases or kind is LEAKY else "redis=main lease=off")
        for kind in RATE_KINDS
    ]
    return [unlimited, redis_lua, *map(shared, ours)]


def processor_time(rounds: int) -> Table:
    table = Table(
        "Redis: processor time",
        "Microseconds added to a request, in the worker and in Redis together, over 64 connections. In "
        "brackets: Redis+Lua's cost over ours, and the least that it should be. A leaky bucket takes "
        "no leases.",
        ["A request with no limiter", *COLUMNS],
    )
    for label, keys, leases, floor in (
        ("100 keys", 100, True, LEAST_WITH_LEASES),
        ("1,000,000 keys", 1_000_000, True, LEAST_WITHOUT),
        ("100 keys, `lease=off`", 100, False, LEAST_WITHOUT),
    ):
        bare, *totals = whole_microseconds(contenders(leases), keys, rounds, seconds=0.8)
        lua, *ours = (total - bare for total in totals)
        cells = [
            ratio_cell(added, lua, bare, LEAST_WITHOUT if kind is LEAKY else floor, decimals=1)
            for kind, added in zip(RATE_KINDS, ours, strict=True)
        ]
        table.row(label, [Cell(f"{bare:.1f}"), Cell(f"{lua:.1f}"), *cells])
    return table


def latency(rounds: int) -> Table:
    table = Table(
        "Redis: latency",
        "Microseconds for a whole request, one at a time, on 100 keys. With a lease it should be under "
        f"Redis+Lua's; without, at most a hand-off between threads ({HAND_OFF_MICROSECONDS} µs) over it.",
        ["No limiter", *COLUMNS],
    )
    for leases, suffix in ((True, ""), (False, ", `lease=off`")):
        with nodes(contenders(leases)) as ports:
            samples = [[percentiles(port) for port in ports] for _ in range(2 * rounds)]
        for label, percent in (("Median", 50), ("99th percentile", 99)):
            bare, lua, *ours = (median(cuts[percent - 1] for cuts in it) for it in zip(*samples, strict=True))
            cells = [Cell(f"{bare:.0f}"), Cell(f"{lua:.0f}")]
            for kind, figure in zip(RATE_KINDS, ours, strict=True):
                most = lua if leases and kind is not LEAKY else lua + HAND_OFF_MICROSECONDS
                cells.append(Cell(f"{figure:.0f} (under {most:.0f})", missed=figure >= most))
            table.row(label + suffix, cells)
    return table


def percentiles(port: int) -> list[float]:
    """Of the half second after a tenth in which the keys become busy."""
    requests = [SHORT_KEY.encode() % (0, 0, key) for key in range(100)]
    with beside_the_server(), socket.create_connection(("127.0.0.1", port), 30) as connection:
        for seconds in (0.1, 0.5):
            trips: list[float] = []
            deadline = time.monotonic() + seconds
            while time.monotonic() < deadline:
                trips += (1e6 * round_trip(connection, request) for request in requests)
    return quantiles(trips, n=100)


def capacity(rounds: int) -> Table:
    table = Table(
        "Redis: capacity",
        "Redis's own processor time for each key that it is sent, under a sliding window with 1,000,000 "
        "keys. The more workers share the same 64 connections, the fewer keys a call has.",
        ["Keys a call", "Microseconds a key", "Keys a second, on a core"],
    )
    flood = Flood(SHORT_KEY, 1_000_000, connections=64, depth=1, seconds=0.8)
    for workers in (1, 8, 64):
        config = Limit().throttle(SLIDING, "redis=main") + Config(main=f"worker_processes {workers};")
        with node(shared(config)) as it:
            flood.run(it.nginx.port, LOAD_CPU)
            calls, seconds = script_calls(it.redis), it.redis.processor_seconds()
            keys = sum(flood.run(it.nginx.port, LOAD_CPU).requests for _ in range(rounds))
            batch = keys / (script_calls(it.redis) - calls)
            each = (it.redis.processor_seconds() - seconds) / keys
        figures = (f"{batch:.1f}", f"{1e6 * each:.1f}", f"{round(1 / each, -3):,.0f}")
        table.row(f"{workers} worker{'s' * (workers > 1)}", [Cell(figure) for figure in figures])
    return table


def burden(_rounds: int) -> Table:
    table = Table(
        "Redis: calls and memory",
        "Script calls for each 1,000 requests of a flood on one key that is refused, the node's heartbeat "
        f"included; and the growth of Redis's `used_memory` for each of {STORED_KEYS:,} keys, or of "
        f"{FEWER_KEYS:,} for the last two rows.",
        ["Calls", "Bytes a key"],
    )
    lua = partial(redis_lua, allowance=1, seconds=1_000_000_000)
    table.row("Redis+Lua", [Cell(f"{calls_per_thousand(lua):,.0f}"), bytes_per_key(lua)])
    for kind in RATE_KINDS:
        once = shared(Limit(once=True).throttle(kind, "redis=main"))
        table.row(kind.name, [capped(calls_per_thousand(once), MOST_CALLS_PER_THOUSAND), bytes_per_key(once)])

    slots = shared(rule("concurrency", "max=1 redis=main") + holding("throttle r0;"))
    calls = capped(calls_per_thousand(slots, hold=True), MOST_CALLS_PER_THOUSAND)
    table.row("Concurrency", [calls, bytes_per_key(slots, FEWER_KEYS, hold=True)])
    # So slow that a key's one short response keeps it live for 4 s.
    paced = shared(rule("bandwidth", "rate=10 burst=1k redis=main"))
    table.row("Bandwidth", [NO_FIGURE, bytes_per_key(paced, FEWER_KEYS)])
    return table


def calls_per_thousand(contender: Contender, hold: bool = False) -> float:
    flood = Flood(SHORT_KEY, keys=1, connections=64, depth=1, refused=True, seconds=1)
    with node(contender) as it, slots_held(it.nginx.port, [0] * hold):
        send(it.nginx.port, SHORT_KEY, [0])
        before = script_calls(it.redis)
        requests = flood.run(it.nginx.port, LOAD_CPU).requests
        return 1000 * (script_calls(it.redis) - before) / requests


def script_calls(redis: Redis) -> int:
    stats = redis.info("cmdstat_evalsha") + redis.info("cmdstat_eval")
    return sum(map(int, re.findall(r"(?<!_)calls=(\d+)", stats)))


def bytes_per_key(contender: Contender, count: int = STORED_KEYS, hold: bool = False) -> Cell:
    keys = range(1, 1 + count)
    with node(contender) as it:
        # The first call loads the scripts.
        send_passing(it.nginx.port, SHORT_KEY, [0])
        before = int(it.redis.info("used_memory"))
        with slots_held(it.nginx.port, keys if hold else []):
            send_passing(it.nginx.port, SHORT_KEY, [] if hold else keys)
            if not within(5, lambda: it.redis.size() >= len(keys)):
                raise RuntimeError(f"Redis has {it.redis.size()} of {len(keys)} keys")
            return Cell(f"{(int(it.redis.info('used_memory')) - before) / len(keys):.0f}")

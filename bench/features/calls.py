"""How long calls to the API take."""

from collections.abc import Callable
from functools import partial
from statistics import median

from bench.client import Client, addresses
from bench.daemon import within
from bench.features import Reading
from bench.meters import milliseconds
from bench.redis import Connection, encode, redis_server
from bench.sections import api, scrape


def usually(call: Callable[[], object], rounds: int) -> float:
    return median(milliseconds(call) for _ in range(5 * rounds))


def list_calls(scale: int, rounds: int) -> list[Reading]:
    size, calls = 10_000 * scale, rounds * api.CALLS_PER_ROUND
    ours, theirs = api.measure(size, calls), in_redis(size, calls)
    return [
        Reading(f"List API: {label}, ms", f"{size:,} entries", median(ours[label]), {"Redis": median(peer)})
        for label, peer in zip(ours, theirs, strict=True)
    ]


def in_redis(size: int, calls: int) -> list[list[float]]:
    """The calls of `api.measure`, on a set in a Redis that also syncs each change before its reply."""
    with redis_server() as redis:
        redis.call("CONFIG", "SET", "appendfsync", "always")
        redis.call("CONFIG", "SET", "appendonly", "yes")
        if not within(10, lambda: redis.info("aof_rewrite_in_progress") == "0"):
            raise RuntimeError("Redis did not begin its log")
        connection = Connection(redis.socket)

        def sample(*words: object) -> float:
            taken = milliseconds(partial(connection.send, encode(*words)))
            connection.read()
            return taken

        whole = sample("SADD", "listed", *addresses(range(size)))
        rows = [
            (
                sample("SADD", "listed", it),
                sample("SREM", "listed", it),
                sample("SSCAN", "listed", 0, "COUNT", 100),
            )
            for it in addresses(range(size, size + calls))
        ]
    return [[whole], *map(list, zip(*rows, strict=True))]


def rule_calls(scale: int, rounds: int) -> list[Reading]:
    rules = scrape.RULES // 10 * scale
    with scrape.crowded(rules) as nginx:
        fetch = Client(nginx.port).fetch
        calls = {
            "Metrics: a scrape": partial(fetch, "/metrics"),
            "Rule API: GET of all rules": partial(fetch, "/api/rules"),
            "Rule API: GET of one, with its keys refused most": partial(fetch, "/api/rules/r0"),
            "Rule API: GET of a key": partial(fetch, "/api/rules/r0/keys?key=0000"),
            "Rule API: PATCH": partial(fetch, "/api/rules/r0", "PATCH", b'{"burst": 2, "ttl": "1h"}'),
        }
        size = f"{rules:,} rules of {scrape.KEYS_A_RULE:,} keys"
        return [Reading(f"{label}, ms", size, usually(call, rounds)) for label, call in calls.items()]

"""What whole requests cost: those that pass, are refused, wait or are paced."""

from contextlib import ExitStack
from statistics import median

from bench.callers import WORKER, callers
from bench.daemon import Daemon
from bench.features import Reading
from bench.limiters import ALLOWANCE, BUCKET, Limit, rule
from bench.meters import SERVER_CPU, processor_microseconds, take_turns
from bench.peers import haproxy, lua_dict
from bench.sections import pacing
from bench.server import Config, nginx_server
from bench.traffic import SHORT_KEY, Flood, send_passing

DRAIN_SECONDS = 0.5


def whole_requests(scale: int, rounds: int) -> list[Reading]:
    return [requests_a_second(10_000 * scale, rounds, refused) for refused in (False, True)]


def requests_a_second(keys: int, rounds: int, refused: bool) -> Reading:
    """Of one core's processor time, so that it does not matter whether wrk can keep the server busy."""
    limit, allowance = Limit(once=refused), 1 if refused else ALLOWANCE
    flood = Flood(SHORT_KEY, keys, connections=64, depth=16, refused=refused)
    servers: dict[int, Daemon] = {}
    with ExitStack() as stack:
        for config in (limit.throttle(BUCKET), limit.limit_req(), lua_dict(allowance)):
            nginx = stack.enter_context(nginx_server(config, SERVER_CPU))
            servers[nginx.port] = nginx
        daemon, port = stack.enter_context(haproxy(allowance, SERVER_CPU))
        servers[port] = daemon
        for port in servers:
            send_passing(port, SHORT_KEY, range(keys))
        costs = take_turns(list(servers), rounds, lambda it: processor_microseconds(flood, it, [servers[it]]))

    ours, *others = (1e6 / cost for cost in costs)
    peers = dict(zip(("limit_req", "Lua", "HAProxy"), others, strict=True))
    label = f"{'Refusals' if refused else 'Whole requests'} a second, on a core"
    return Reading(label, f"{keys:,} keys", ours, peers, more_is_better=True)


def queues(scale: int, rounds: int) -> list[Reading]:
    waiters = 1_000 * scale
    rate = f"rate={waiters / DRAIN_SECONDS:.0f}r/s"
    stock = Config(
        http=f"limit_req_zone $args zone=even:1m {rate};", location=f"limit_req zone=even burst={waiters};"
    )
    ours, theirs = (
        drain_cost(config, waiters, rounds)
        for config in (rule("leaky_bucket", f"{rate} queue={waiters}"), stock)
    )
    return [Reading("A whole request that waits, µs", f"{waiters:,} waiting", ours, {"limit_req": theirs})]


def drain_cost(config: Config, waiters: int, rounds: int) -> float:
    """The processor time of each request in a burst on one key, which leaves evenly."""
    costs = []
    with (
        nginx_server(config + WORKER + Config(connections=15_000), SERVER_CPU) as nginx,
        callers(nginx.port, waiters) as burst,
    ):
        for key in range(rounds):
            before = nginx.processor_seconds()
            for caller in burst:
                caller.get(f"/?{key}")
            for caller in burst:
                caller.expect(rb"^HTTP/1\.1 200 ")
            costs.append(1e6 * (nginx.processor_seconds() - before) / waiters)
    return median(costs)


def downloads(scale: int, rounds: int) -> list[Reading]:
    count, rounds = 3 * scale, min(rounds, 2)
    with pacing.long_enough("10m", rounds) as folder:
        stock, _, paced, _ = pacing.contenders(folder, "10m", sendfile="on")
        theirs, ours = map(median, zip(*pacing.costs([stock, paced], "10m", count, rounds), strict=True))
    return [Reading("Bandwidth, µs a MiB", f"{count} downloads at 10m", ours, {"limit_rate": theirs})]

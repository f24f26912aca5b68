"""Contenders that count in Redis. Each has a Redis to itself, so that none pays for another's keys."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from bench.meters import LOAD_CPU, SERVER_CPU, processor_microseconds, take_turns
from bench.redis import Redis, redis_server
from bench.server import Config, Nginx, nginx_server
from bench.traffic import SHORT_KEY, Flood, send_passing

Contender = Callable[[Redis], Config]


@dataclass(frozen=True)
class Node:
    nginx: Nginx
    redis: Redis


def unlimited(_redis: Redis) -> Config:
    return Config()


def shared(config: Config) -> Contender:
    """For rules with `redis=main`. A node that fell back would be timed as a local one, so it answers 503."""
    return lambda redis: (
        config
        + Config(http=f"throttle_redis main redis://127.0.0.1:{redis.port} timeout=5s on_failure=deny;")
    )


@contextmanager
def node(contender: Contender) -> Iterator[Node]:
    with redis_server(LOAD_CPU) as redis, nginx_server(contender(redis), SERVER_CPU) as nginx:
        yield Node(nginx, redis)


@contextmanager
def nodes(contenders: Sequence[Contender]) -> Iterator[dict[int, Node]]:
    """By port, in order, once each has reached its Redis."""
    with ExitStack() as stack:
        started = [stack.enter_context(node(contender)) for contender in contenders]
        for it in started:
            send_passing(it.nginx.port, SHORT_KEY, [0])
        yield {it.nginx.port: it for it in started}


def whole_microseconds(
    contenders: Sequence[Contender], keys: int, rounds: int, seconds: float
) -> list[float]:
    """The processor time of a request, in the worker and in Redis together. The first has no limiter."""
    flood = Flood(SHORT_KEY, keys, connections=64, depth=1, seconds=seconds)
    with nodes(contenders) as by_port:

        def sample(port: int) -> float:
            return processor_microseconds(flood, port, [by_port[port].nginx, by_port[port].redis])

        return take_turns(list(by_port), rounds, sample)

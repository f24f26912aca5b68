"""Reloads, killed workers and Redis faults, at random times."""

import asyncio
import itertools
import random
import signal
import time
from collections.abc import Awaitable, Callable, Sequence

from bench.redis import Redis
from soak.config import Variation
from soak.node import Node
from soak.record import Record, Span
from soak.relay import Relay

SECONDS_A_RELOAD = 3
SECONDS_A_BAD_RELOAD = 20
SECONDS_A_KILL = 8
SECONDS_A_REDIS_FAULT = 6
# Nodes renew their slots in Redis this often, so a Redis that has lost them knows of them again by then.
RENEWAL_SECONDS = 3

Step = Callable[[], Awaitable[None]]


class Chaos:
    """Only one node is reloaded. The other's first worker is spared, so that a slow leak adds up in it."""

    def __init__(
        self, nodes: Sequence[Node], redis: Redis, relays: Sequence[Relay], record: Record, seed: int
    ) -> None:
        self.reloaded, self.steady = nodes
        self.redis, self.relays, self.record = redis, relays, record
        self.for_nodes, self.for_redis = random.Random(f"nodes {seed}"), random.Random(f"redis {seed}")
        faults = [
            self.restart_empty,
            self.hang,
            self.fill_up,
            self.stall_one,
            self.cut_one,
            self.flush_scripts,
        ]
        self.faults = itertools.cycle(self.for_redis.sample(faults, len(faults)))

    async def run(self, seconds: float, reloads: int) -> None:
        on_nodes: list[Step] = [self.reload] * reloads
        on_nodes += [self.bad_reload] * round(seconds / SECONDS_A_BAD_RELOAD)
        on_nodes += [self.kill] * round(seconds / SECONDS_A_KILL)
        self.for_nodes.shuffle(on_nodes)
        on_redis = [self.redis_fault] * round(seconds / SECONDS_A_REDIS_FAULT)
        await asyncio.gather(
            scatter(on_nodes, seconds, self.for_nodes), scatter(on_redis, seconds, self.for_redis)
        )

    async def reload(self) -> None:
        self.record.events["reloads"] += 1
        await self.reloaded.reload(Variation.drawn(self.for_nodes))

    async def bad_reload(self) -> None:
        self.record.events["failed reloads"] += 1
        await self.reloaded.reload(Variation(broken=True))

    async def kill(self) -> None:
        self.record.events["killed workers"] += 1
        node = self.for_nodes.choice((self.reloaded, self.steady))
        await node.until("the start of its workers", lambda: len(node.children()) > 1)
        workers = node.children()[node is self.steady :]
        await node.kill(workers[int(self.for_nodes.random() * len(workers))])

    async def redis_fault(self) -> None:
        self.record.events["Redis faults"] += 1
        await next(self.faults)()

    async def a_while(self) -> None:
        await asyncio.sleep(self.for_redis.uniform(0.2, 1.5))

    async def restart_empty(self) -> None:
        loss = Span(time.time())
        self.record.losses.append(loss)
        self.redis.process.kill()
        await self.a_while()
        await asyncio.to_thread(self.redis.process.wait)
        await asyncio.to_thread(self.redis.start)
        loss.end = time.time() + RENEWAL_SECONDS + 1

    async def hang(self) -> None:
        self.redis.process.send_signal(signal.SIGSTOP)
        try:
            await self.a_while()
        finally:
            self.redis.process.send_signal(signal.SIGCONT)

    async def fill_up(self) -> None:
        self.redis.call("CONFIG", "SET", "maxmemory", 1)
        await self.a_while()
        self.redis.call("CONFIG", "SET", "maxmemory", 0)

    async def stall_one(self) -> None:
        relay = self.for_redis.choice(self.relays)
        relay.flowing.clear()
        await self.a_while()
        relay.flowing.set()

    async def cut_one(self) -> None:
        self.for_redis.choice(self.relays).cut()

    async def flush_scripts(self) -> None:
        self.redis.call("SCRIPT", "FLUSH")


async def scatter(steps: Sequence[Step], seconds: float, draw: random.Random) -> None:
    """Takes the steps in order, at random times. Some come hard on the heels of the last."""
    began = time.monotonic()
    for offset, step in zip(sorted(draw.uniform(0, seconds) for _ in steps), steps, strict=True):
        await asyncio.sleep(began + offset - time.monotonic())
        await step()

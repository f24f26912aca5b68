"""An upstream of fixed capacity, and clients that keep coming however it fares."""

import asyncio
import random
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

SERVICE_SECONDS = 0.04
# Each answer takes this much more or less, at random.
SPREAD = 0.25
# Beyond a backlog of this length, the upstream answers 503.
MOST_WAIT_SECONDS = 1

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(frozen=True)
class Phase:
    label: str
    seconds: float
    workers: int
    offered: float
    # How long after its start the phase begins to be measured.
    settling: float

    @property
    def capacity(self) -> float:
        return self.workers / SERVICE_SECONDS


@dataclass(frozen=True)
class Answer:
    time: float
    latency: float


class Backend:
    """Workers that share one backlog. They sleep, so their capacity does not depend on the machine."""

    def __init__(self) -> None:
        self.free_at: list[float] = []
        self.draw = random.Random(1)

    def staff(self, workers: int) -> None:
        self.free_at = (self.free_at + [0.0] * workers)[:workers]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await reader.readuntil(b"\r\n\r\n"):
                writer.write(b"HTTP/1.1 %d \r\nContent-Length: 0\r\n\r\n" % await self.work())
        writer.close()

    async def work(self) -> int:
        now, soonest = time.monotonic(), min(self.free_at)
        if soonest - now > MOST_WAIT_SECONDS:
            return 503
        done = max(now, soonest) + SERVICE_SECONDS * self.draw.uniform(1 - SPREAD, 1 + SPREAD)
        self.free_at[self.free_at.index(soonest)] = done
        await asyncio.sleep(done - now)
        return 200


class Crowd:
    """Poisson arrivals. Latency counts from when a request was due, so a late client hides nothing."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.idle: list[Streams] = []
        self.answers: list[Answer] = []
        self.requests: list[asyncio.Task[None]] = []
        self.draw = random.Random(2)

    async def come(self, per_second: float, seconds: float) -> None:
        due = began = time.monotonic()
        while (due := due + self.draw.expovariate(per_second)) < began + seconds:
            await asyncio.sleep(due - time.monotonic())
            if time.monotonic() - due > MOST_WAIT_SECONDS:
                raise RuntimeError("the clients cannot keep to their pace: the machine is too busy")
            self.requests.append(asyncio.create_task(self.ask(due)))

    async def ask(self, due: float) -> None:
        reader, writer = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        writer.write(b"HEAD /backend HTTP/1.1\r\nHost: a\r\n\r\n")
        head = await reader.readuntil(b"\r\n\r\n")
        self.idle.append((reader, writer))
        if head.startswith(b"HTTP/1.1 200"):
            now = time.monotonic()
            self.answers.append(Answer(now, now - due))


async def play(phases: Sequence[Phase], listener: socket.socket, port: int) -> list[list[float]]:
    """Serves on `listener` and loads the gateway on `port`. Gives each phase's latencies of good answers."""
    backend, crowd, spans = Backend(), Crowd(port), []
    async with await asyncio.start_server(backend.serve, sock=listener, backlog=1024):
        for phase in phases:
            began = time.monotonic()
            spans.append((began + phase.settling, began + phase.seconds))
            backend.staff(phase.workers)
            await crowd.come(phase.offered, phase.seconds)
        await asyncio.wait_for(asyncio.gather(*crowd.requests), 30)
    return [[it.latency for it in crowd.answers if start <= it.time < end] for start, end in spans]

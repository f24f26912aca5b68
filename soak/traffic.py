"""The clients, and the upstream that sees which of their requests were admitted."""

import asyncio
import random
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from soak import http1, http2
from soak.http1 import DROPPED, HANG_SECONDS, Response
from soak.node import Node
from soak.record import Record, Request
from soak.rules import BREAKER, DOWNLOAD_BYTES, RULES

VOLLEYS_A_SECOND = 25
MOST_IN_A_VOLLEY = 6
SHARE_THAT_LEAVE = 0.1
# The breaker's upstream fails for the first half of each period.
FAILURE_PERIOD_SECONDS = 6


class Traffic:
    def __init__(self, nodes: Sequence[Node], record: Record, draw: random.Random) -> None:
        self.nodes, self.record, self.draw = nodes, record, draw

    async def run(self, seconds: float) -> None:
        """Each volley is a burst on one key, at both nodes at once."""
        volleys, deadline = [], time.monotonic() + seconds
        while time.monotonic() < deadline:
            (rule,) = self.draw.choices(RULES, [rule.weight for rule in RULES])
            key = self.draw.choice(rule.keys)
            for node in self.nodes:
                protocol = self.draw.choice(("HTTP/1.1", "HTTP/2"))
                requests = [
                    Request(rule, key, node.name, protocol, self.draw.uniform(0, 0.1), self.patience())
                    for _ in range(self.draw.randint(1, MOST_IN_A_VOLLEY))
                ]
                volleys.append(asyncio.create_task(self.volley(node, requests)))
            await asyncio.sleep(self.draw.expovariate(VOLLEYS_A_SECOND))
        await asyncio.gather(*volleys)

    def patience(self) -> float | None:
        return self.draw.uniform(0, 0.1) if self.draw.random() < SHARE_THAT_LEAVE else None

    async def volley(self, node: Node, requests: Sequence[Request]) -> None:
        if requests[0].protocol == "HTTP/1.1":
            fetch = partial(http1.fetch, node.wiring.http1_port)
            await asyncio.gather(*(self.ask(node, request, fetch) for request in requests))
            return
        with suppress(*DROPPED):
            async with http2.session(node.wiring.http2_port) as session:
                await asyncio.gather(*(self.ask(node, request, session.fetch) for request in requests))

    async def ask(self, node: Node, request: Request, fetch: Callable[[str], Awaitable[Response]]) -> None:
        number = len(self.record.requests)
        self.record.requests.append(request)
        path = (
            f"/{request.rule.name}?id={number}&key={request.key}&priority={number % 4}&cost={1 + number % 2}"
        )
        label = f"{request.protocol} request for {path} on {node.name}"
        request.sent = time.time()
        try:
            response = await asyncio.wait_for(fetch(path), request.patience or HANG_SECONDS)
        except asyncio.TimeoutError:
            self.record.events["clients that left"] += 1
            self.record.expect(request.patience is not None, f"{label} hung")
        except DROPPED:
            # nginx itself may close a connection at a reload, but not one whose request it has taken up.
            excused = node.last_kill >= request.sent - 1 or (request.arrived is None and node.reloads > 0)
            self.record.expect(excused, f"{label} was dropped")
        else:
            request.ended, request.status = time.time(), response.status
            self.record.expect(fits(request, response.status), f"{label} got {response.status}")

    async def upstream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(*DROPPED):
            head = await reader.readuntil(b"\r\n\r\n")
            request = self.record.requests[int(re.findall(rb"id=(\d+)", head)[0])]
            request.arrived = time.time()
            await asyncio.sleep(request.work)
            request.served = time.time()
            failing = request.rule is BREAKER and request.served / FAILURE_PERIOD_SECONDS % 1 < 0.5
            size = DOWNLOAD_BYTES if request.rule.kind == "bandwidth" else 0
            writer.write(b"HTTP/1.0 %d \r\nContent-Length: %d\r\n\r\n" % (500 if failing else 200, size))
            writer.write(bytes(size))
        writer.close()


def fits(request: Request, status: int) -> bool:
    if request.arrived is not None:
        return status == 200 or (status == 500 and request.rule is BREAKER)
    return status == 429 or (status == 503 and request.rule.on_failure == "deny")

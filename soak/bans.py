"""Bans that are made and lifted throughout, and the check that each stands as it was confirmed."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Network

from soak.node import Node
from soak.record import Record

LEAST_PAUSE_SECONDS = 0.3
# A worker's buffers grow with the lists, which must not pass for a leak however long the run.
MOST_BANS = 500


@dataclass
class Ban:
    address: str
    list_name: str
    node: Node
    in_force: bool = True


class Bans:
    def __init__(self, nodes: Sequence[Node], record: Record, draw: random.Random) -> None:
        self.nodes, self.record, self.draw = nodes, record, draw
        self.addresses = map(str, IPv4Network("10.0.0.0/8").hosts())
        self.confirmed: list[Ban] = []

    async def run(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            list_name = self.draw.choice(("local_bans", "shared_bans"))
            ban = Ban(next(self.addresses), list_name, self.draw.choice(self.nodes))
            if await self.draw.choice((self.through_api, self.by_offending))(ban):
                self.record.events["bans"] += 1
                if self.draw.random() > 0.25 or await self.lift(ban):
                    self.confirmed.append(ban)
                    await self.check(ban, ban.node)
            if self.confirmed:
                earlier = self.draw.choice(self.confirmed)
                await self.check(earlier, earlier.node)
            await asyncio.sleep(max(LEAST_PAUSE_SECONDS, seconds / MOST_BANS))

    async def through_api(self, ban: Ban, method: str = "POST") -> bool:
        response = await ban.node.call(f"/api/lists/{ban.list_name}", method, {"entry": ban.address})
        if response:
            self.record.expect(response.status == 200, f"{method} of {ban.address} got {response}")
        return response is not None and response.status == 200

    async def by_offending(self, ban: Ban) -> bool:
        """A 403 confirms it."""
        for _ in range(6):
            response = await ban.node.call(f"/{ban.list_name}", client=ban.address)
            if response is None or response.status == 403:
                return response is not None
            await asyncio.sleep(0.02)
        return False

    async def lift(self, ban: Ban) -> bool:
        """False if the call was lost, so that nobody knows whether the ban stands."""
        self.record.events["lifted bans"] += 1
        ban.in_force = False
        return await self.through_api(ban, "DELETE")

    async def check(self, ban: Ban, node: Node, when: str = "under load") -> bool:
        response = await node.call("/open", client=ban.address)
        if response:
            state = "banned" if ban.in_force else "unbanned"
            fault = f"{ban.address}, {state} in {ban.list_name} on {ban.node.name}, got {response.status}"
            expected = 403 if ban.in_force else 200
            self.record.expect(response.status == expected, f"{fault} from {node.name} {when}")
        return response is not None

    async def check_all(self, when: str) -> None:
        self.record.expect(bool(self.confirmed), "no ban was confirmed")
        for ban in self.confirmed:
            for node in self.nodes if ban.list_name == "shared_bans" else [ban.node]:
                self.record.expect(await self.check(ban, node, when), f"{node.name} gave no answer {when}")

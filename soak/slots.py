"""Checks that every slot and every place in a queue comes back once the traffic has stopped."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Sequence

from soak.node import Node
from soak.record import Record
from soak.rules import RULES

# Redis keeps the slots of a killed worker for 10 s.
MOST_SECONDS = 15


async def check(nodes: Sequence[Node], record: Record) -> None:
    deadline = time.monotonic() + MOST_SECONDS
    while (left := [it for node in nodes async for it in leftovers(node)]) and time.monotonic() < deadline:
        await asyncio.sleep(0.25)
    record.faults += left


async def leftovers(node: Node) -> AsyncIterator[str]:
    response = await node.call("/api/rules")
    if response is None or response.status != 200:
        yield f"the rules of {node.name} cannot be read: {response}"
        return
    for rule in json.loads(response.body)["rules"]:
        if rule["in_flight"] or rule["waiting"]:
            held = f"{rule['in_flight']} in flight and {rule['waiting']} waiting"
            yield f"{rule['name']} on {node.name} has {held}"

    # A key's standing comes from the zone or from Redis, where the totals above are the node's own.
    for name, key in ((rule.name, key) for rule in RULES if rule.slots for key in rule.keys):
        response = await node.call(f"/api/rules/{name}/keys?key={key}")
        standing = json.loads(response.body) if response and response.status == 200 else None
        if not standing or standing["remaining"] != standing["limit"]:
            yield f"key {key} of {name} on {node.name} still holds slots: {response}"

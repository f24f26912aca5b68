"""An operator who scrapes the metrics, keeps the dashboard open and now and then edits a rule."""

import asyncio
import random
import time
from collections.abc import Sequence

from soak.node import Node
from soak.record import Record
from soak.rules import RULES

PAUSE_SECONDS = 0.25


async def watch(nodes: Sequence[Node], record: Record, draw: random.Random, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        calls = (
            ("GET", "/metrics", None),
            ("GET", "/api/status", None),
            ("GET", "/api/rules", None),
            ("GET", f"/api/rules/{draw.choice(RULES).name}", None),
            ("GET", "/api/lists/shared_bans", None),
            ("PATCH", "/api/rules/changing", {"dry_run": True, "ttl": "2s"}),
            ("DELETE", "/api/rules/changing/override", None),
        )
        method, path, payload = draw.choice(calls)
        node = draw.choice(nodes)
        if response := await node.call(path, method, payload):
            record.expect(response.status == 200, f"{method} {path} on {node.name} got {response}")
        await asyncio.sleep(PAUSE_SECONDS)

"""Sends requests: a given list of keys with `send`, or random ones for a while with `Flood`."""

import math
import random
import re
import signal
import socket
import subprocess
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

# A template is a request with places for the three bytes of its key's number.
SHORT_KEY = "GET /?00%02x%02x%02x HTTP/1.1\r\nHost: a\r\n\r\n"
LONG_KEY = SHORT_KEY.replace("?", "?" + "k" * 192)
FORWARDED = "GET / HTTP/1.1\r\nHost: a\r\nX-Real-IP: 10.%d.%d.%d\r\n\r\n"

STATUS_LINE = re.compile(rb"HTTP/1\.1 (\d{3}) ")


def send(port: int, template: str, keys: Sequence[int], depth: int = 200) -> int:
    """Requests each key in order, `depth` to a write, and returns how many passed."""
    request = template.encode()
    statuses: Counter[bytes] = Counter()
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        for start in range(0, len(keys), depth):
            batch = keys[start : start + depth]
            connection.sendall(b"".join(request % tuple(key.to_bytes(3, "big")) for key in batch))
            statuses.update(read_statuses(connection, len(batch)))
    if set(statuses) - {b"200", b"429"}:
        raise RuntimeError(f"expected only 200 and 429, got {statuses}")
    return statuses[b"200"]


def send_passing(port: int, template: str, keys: Sequence[int], depth: int = 200) -> None:
    if refused := len(keys) - send(port, template, keys, depth):
        raise RuntimeError(f"{refused} of {len(keys)} requests were refused, and none should be")


def read_statuses(connection: socket.socket, count: int) -> list[bytes]:
    statuses: list[bytes] = []
    unread = b""
    while len(statuses) < count:
        received = connection.recv(1 << 16)
        if not received:
            raise RuntimeError("nginx closed the connection")
        parts = STATUS_LINE.split(unread + received)
        statuses += parts[1::2]
        unread = parts[-1]
    return statuses


def round_trip(connection: socket.socket, request: bytes) -> float:
    """The seconds that one request takes to pass."""
    began = time.perf_counter()
    connection.sendall(request)
    if read_statuses(connection, 1) != [b"200"]:
        raise RuntimeError("a request was refused")
    return time.perf_counter() - began


@dataclass(frozen=True)
class Served:
    requests: int
    per_second: float


@dataclass(frozen=True)
class Flood:
    template: str
    keys: int
    connections: int
    depth: int
    refused: bool = False
    # The distance between the numbers of neighbouring keys.
    stride: int = 1
    seconds: float = 0.4

    def run(self, port: int, wrapper: Sequence[str] = ()) -> Served:
        """Fails unless all passed, or all were refused if that was the aim."""
        script = Path(__file__).with_name("keys.lua")
        wrk = ["wrk", "-t1", f"-c{self.connections}", f"-d{math.ceil(self.seconds) + 5}s", f"-s{script}"]
        arguments = [self.template, self.keys, self.depth, self.stride, random.getrandbits(31)]
        command = [*wrapper, *wrk, f"http://127.0.0.1:{port}/", "--", *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            # wrk takes only whole seconds. Interrupted, it stops at the next tenth, and reports.
            time.sleep(self.seconds - 0.03)
            process.send_signal(signal.SIGINT)
            output = process.communicate()[0]

        totals = re.search(r"^totals (\d+) (\d+) (\d+) 0$", output, re.MULTILINE)
        requests, microseconds, refused = map(int, totals.groups()) if totals else (0, 0, 0)
        if not requests or refused != (requests if self.refused else 0):
            raise RuntimeError(f"unexpected replies:\n{output}")
        return Served(requests, 1e6 * requests / microseconds)

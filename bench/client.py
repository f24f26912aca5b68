"""Calls the API, mostly that of the list `listed`."""

import json
from collections.abc import Iterable
from http.client import HTTPConnection
from ipaddress import IPv4Address

from bench.limiters import THROTTLE
from bench.server import Config

API = Config(server="location /api/ { throttle off; throttle_api auth=off; }")
BLACKLIST = THROTTLE + API + Config(location="throttle listed;")


def blacklist(parameters: str) -> Config:
    return BLACKLIST + Config(http=f"throttle_blacklist listed {parameters};")


def addresses(numbers: range) -> list[str]:
    """A different address for each number, spread over 128.0.0.0/1, where no client is."""
    return [str(IPv4Address(1 << 31 | number * 0x9E3779B1 % (1 << 31))) for number in numbers]


def body(entries: Iterable[str]) -> bytes:
    return json.dumps([{"entry": entry} for entry in entries]).encode()


class Client:
    def __init__(self, port: int) -> None:
        self.connection = HTTPConnection("127.0.0.1", port, timeout=60)

    def call(self, method: str, query: str = "", body: bytes | None = None) -> bytes:
        return self.fetch(f"/api/lists/listed?{query}", method, body)

    def fetch(self, path: str, method: str = "GET", body: bytes | None = None) -> bytes:
        self.connection.request(method, path, body)
        response = self.connection.getresponse()
        reply = response.read()
        if response.status != 200:
            raise RuntimeError(f"{method} {path} got {response.status}: {reply!r}")
        return reply

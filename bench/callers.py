"""Connections to a known worker, and requests that stay in flight for as long as their connection."""

import re
import select
import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from bench.server import Config

WORKER = Config(server='location = /worker { return 200 "pid=$pid;"; }')

# nginx answers 100 once this is admitted, and then waits for a body that never comes.
HOLD = b"POST /hold?%08x HTTP/1.1\r\nHost: a\r\nContent-Length: 1\r\nExpect: 100-continue\r\n\r\n"


def holding(limiter: str) -> Config:
    """The location for `Caller.ask`. With no body to pass on, it never connects to its upstream."""
    location = f"location = /hold {{ {limiter} client_body_timeout 1h; proxy_pass http://unix:unused; }}"
    return WORKER + Config(server=location, connections=15_000)


class Caller:
    """Needs WORKER in the configuration."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), timeout=30)
        # Closing resets it. Tens of thousands in TIME_WAIT would use up the machine's ports.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.get("/worker")
        self.worker = int(self.expect(rb"pid=(\d+);")[1])

    def get(self, path: str) -> None:
        self.socket.sendall(f"GET {path} HTTP/1.1\r\nHost: a\r\n\r\n".encode())

    def ask(self, key: int) -> None:
        self.socket.sendall(HOLD % key)

    def await_admission(self) -> None:
        self.expect(rb"^HTTP/1\.1 100 ")

    def expect(self, pattern: bytes) -> re.Match[bytes]:
        reply = self.socket.recv(4096)
        if found := re.search(pattern, reply):
            return found
        raise RuntimeError(f"expected {pattern!r}, got {reply!r}")

    def close(self) -> None:
        self.socket.close()


def caller_beside(port: int, worker: int) -> Caller:
    """One whom another worker serves."""
    for _ in range(100):
        caller = Caller(port)
        if caller.worker != worker:
            return caller
        caller.close()
    raise RuntimeError("one worker takes every connection")


@contextmanager
def callers(port: int, count: int) -> Iterator[list[Caller]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(Caller(port))) for _ in range(count)]


def hold(port: int, key: int) -> Caller:
    caller = Caller(port)
    caller.ask(key)
    caller.await_admission()
    return caller


@contextmanager
def slots_held(port: int, keys: Iterable[int]) -> Iterator[None]:
    with ExitStack() as stack:
        holders = [stack.enter_context(closing(hold(port, key))) for key in keys]
        yield
        check_unanswered(holders)


def check_unanswered(waiting: Iterable[Caller]) -> None:
    poll = select.poll()
    for caller in waiting:
        poll.register(caller.socket, select.POLLIN)
    if answered := poll.poll(0):
        raise RuntimeError(f"{len(answered)} requests were answered, and all should still be waiting")

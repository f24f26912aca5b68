"""Just enough of an HTTP/2 client to run and cancel streams on one connection to nginx."""

import asyncio
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from soak.http1 import DROPPED, Response, connection

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
DATA, HEADERS, RST_STREAM, SETTINGS, WINDOW_UPDATE = 0, 1, 3, 4, 8
END_STREAM, END_HEADERS, ACK = 1, 4, 1
CANCEL = struct.pack(">I", 8)
# HPACK's static table. nginx writes any other status as the name's index, a length and three digits.
INDEXED_STATUS = {0x88: 200, 0x89: 204, 0x8A: 206, 0x8B: 304, 0x8C: 400, 0x8D: 404, 0x8E: 500}
GET_OVER_HTTP, AUTHORITY, PATH = b"\x82\x86", b"\x01", b"\x04"


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">IBBI", len(payload), kind, flags, stream)[1:] + payload


def literal(name: bytes, value: str) -> bytes:
    """For values under 127 bytes."""
    return name + bytes([len(value)]) + value.encode()


@dataclass
class Stream:
    status: int = 0
    body: bytes = b""
    complete: bool = False
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Session:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        self.streams: dict[int, Stream] = {}
        self.send(PREFACE + frame(SETTINGS, 0, 0) + frame(WINDOW_UPDATE, 0, 0, struct.pack(">I", 1 << 30)))
        self.receiving = asyncio.create_task(self.receive())

    def send(self, data: bytes) -> None:
        if not self.writer.is_closing():
            self.writer.write(data)

    async def fetch(self, path: str) -> Response:
        """Cancelling this resets the stream, and leaves the others running."""
        number = 2 * len(self.streams) + 1
        stream = self.streams[number] = Stream()
        fields = GET_OVER_HTTP + literal(AUTHORITY, "a") + literal(PATH, path)
        self.send(frame(HEADERS, END_STREAM | END_HEADERS, number, fields))
        try:
            if not self.receiving.done():
                await stream.over.wait()
        except asyncio.CancelledError:
            self.send(frame(RST_STREAM, 0, number, CANCEL))
            raise
        if not stream.complete:
            raise ConnectionResetError
        return Response(stream.status, stream.body)

    async def receive(self) -> None:
        with suppress(*DROPPED):
            while True:
                length, kind, flags, number = struct.unpack(">IBBI", b"\0" + await self.reader.readexactly(9))
                payload = await self.reader.readexactly(length)
                if kind == SETTINGS and not flags & ACK:
                    self.send(frame(SETTINGS, ACK, 0))
                elif stream := self.streams.get(number):
                    take(stream, kind, flags, payload)
        for stream in self.streams.values():
            stream.over.set()


def take(stream: Stream, kind: int, flags: int, payload: bytes) -> None:
    if kind == HEADERS:
        stream.status = INDEXED_STATUS.get(payload[0]) or int(payload[2:5])
    elif kind == DATA:
        stream.body += payload
    stream.complete |= kind in (HEADERS, DATA) and bool(flags & END_STREAM)
    if stream.complete or kind == RST_STREAM:
        stream.over.set()


@asynccontextmanager
async def session(port: int) -> AsyncIterator[Session]:
    async with connection(port) as (reader, writer):
        opened = Session(reader, writer)
        try:
            yield opened
        finally:
            opened.receiving.cancel()

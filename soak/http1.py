"""An HTTP/1.1 client with a connection for each request."""

import asyncio
import json
import socket
import struct
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

# What a client sees when a reload or a killed worker takes its connection away.
DROPPED = (ConnectionError, asyncio.IncompleteReadError)
# No wait that the configuration allows comes near this.
HANG_SECONDS = 15


@dataclass(frozen=True)
class Response:
    status: int
    body: bytes


@asynccontextmanager
async def connection(port: int) -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        # Closing resets it. Tens of thousands in TIME_WAIT would use up the machine's ports.
        if not writer.is_closing():
            writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
            )
        yield reader, writer
    finally:
        writer.close()


async def fetch(
    port: int, path: str, method: str = "GET", payload: object = None, client: str = "192.0.2.1"
) -> Response:
    body = "" if payload is None else json.dumps(payload)
    head = f"{method} {path} HTTP/1.1\r\nHost: a\r\nX-Real-IP: {client}\r\nContent-Length: {len(body)}"
    async with connection(port) as (reader, writer):
        writer.write(f"{head}\r\n\r\n{body}".encode())
        reply = await reader.readuntil(b"\r\n\r\n")
        length = int(reply.partition(b"Content-Length: ")[2].split()[0])
        return Response(int(reply.split()[1]), await reader.readexactly(length))

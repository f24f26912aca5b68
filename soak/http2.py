"""An HTTP/2 client that runs and cancels streams on one connection to nginx."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.events import DataReceived, Event, ResponseReceived, StreamEnded, StreamReset
from h2.exceptions import StreamClosedError
from hyperframe.frame import Frame, GoAwayFrame

from soak.http1 import DROPPED, Response, connection


class DrainingConnection(H2Connection):
    """Ignores GOAWAY. h2 accepts no frame after one, but at a reload nginx still answers its open streams."""

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[Event]]:
        return [], []


class Session:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer
        # Each stream's events. None says that the connection has closed.
        self.streams: dict[int, asyncio.Queue[Event | None]] = {}
        self.h2 = DrainingConnection()
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.receiving = asyncio.create_task(self.receive())

    def flush(self) -> None:
        if not self.writer.is_closing():
            self.writer.write(self.h2.data_to_send())

    async def fetch(self, path: str) -> Response:
        """Cancelling this resets the stream, and leaves the others running."""
        number = self.h2.get_next_available_stream_id()
        events = self.streams[number] = asyncio.Queue()
        headers = [(":method", "GET"), (":scheme", "http"), (":authority", "a"), (":path", path)]
        self.h2.send_headers(number, headers, end_stream=True)
        self.flush()
        status, body = 0, b""
        try:
            while not (self.receiving.done() and events.empty()):
                match await events.get():
                    case ResponseReceived(headers=fields):
                        status = int(dict(fields)[b":status"])
                    case DataReceived(data=data):
                        body += data
                    case StreamEnded():
                        return Response(status, body)
                    case StreamReset() | None:
                        break
        except asyncio.CancelledError:
            with suppress(StreamClosedError):
                self.h2.reset_stream(number, ErrorCodes.CANCEL)
            self.flush()
            raise
        raise ConnectionResetError

    async def receive(self) -> None:
        with suppress(*DROPPED):
            while data := await self.reader.read(1 << 16):
                for event in self.h2.receive_data(data):
                    if events := self.streams.get(getattr(event, "stream_id", 0)):
                        events.put_nowait(event)
                self.flush()
        for events in self.streams.values():
            events.put_nowait(None)


@asynccontextmanager
async def session(port: int) -> AsyncIterator[Session]:
    async with connection(port) as (reader, writer):
        opened = Session(reader, writer)
        try:
            yield opened
        finally:
            opened.receiving.cancel()

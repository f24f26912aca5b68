"""A throw-away Redis, and just enough of its protocol to give it commands."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import BufferedRWPair
from pathlib import Path

from bench.daemon import Daemon, free_port, scratch

Reply = int | str | list["Reply"]


class Connection:
    def __init__(self, path: Path) -> None:
        with socket.socket(socket.AF_UNIX) as unix:
            unix.settimeout(30)
            unix.connect(str(path))
            self.stream: BufferedRWPair = unix.makefile("rwb")

    def send(self, command: bytes) -> None:
        """Returns once the reply has begun, which leaves its parsing out of a timing."""
        self.stream.write(command)
        self.stream.flush()
        self.stream.peek(1)

    def read(self) -> Reply:
        line = self.stream.readline().decode().rstrip()
        kind, rest = line[:1], line[1:]
        if kind == "+":
            return rest
        if kind == ":":
            return int(rest)
        if kind == "$":
            return self.stream.read(int(rest) + 2)[:-2].decode(errors="replace")
        if kind == "*":
            return [self.read() for _ in range(int(rest))]
        raise ConnectionError(f"Redis answered {line!r}")


def encode(*words: object) -> bytes:
    texts = [str(word).encode() for word in words]
    return b"*%d\r\n" % len(texts) + b"".join(b"$%d\r\n%s\r\n" % (len(text), text) for text in texts)


class Redis(Daemon):
    """Listens on a Unix socket, and on `port` unless that is 0. It saves nothing unless told to."""

    def __init__(self, folder: Path, port: int = 0, wrapper: Sequence[str] = ()) -> None:
        self.port, self.socket = port, folder / "redis.sock"
        options = f"--bind 127.0.0.1 --port {port} --unixsocket {self.socket.name} --logfile redis.log"
        super().__init__(folder, [*wrapper, "redis-server", *options.split(), "--save", ""], self.answers)

    def answers(self) -> bool:
        try:
            return bool(self.call("PING"))
        except OSError:
            return False

    def call(self, *words: object) -> Reply:
        connection = Connection(self.socket)
        connection.send(encode(*words))
        return connection.read()

    def size(self) -> int:
        return int(str(self.call("DBSIZE")))

    def info(self, name: str) -> str:
        lines = str(self.call("INFO", "everything")).splitlines()
        return next((line.partition(":")[2] for line in lines if line.startswith(f"{name}:")), "")


@contextmanager
def redis_server(wrapper: Sequence[str] = ()) -> Iterator[Redis]:
    with scratch() as folder:
        redis = Redis(folder, free_port(), wrapper)
        with redis.running():
            yield redis

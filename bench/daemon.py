"""A server process that runs in a folder of its own, and can be started more than once."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="throttle-bench-") as folder:
        yield Path(folder)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def within(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


class Daemon:
    process: subprocess.Popen[bytes]

    def __init__(self, folder: Path, command: Sequence[str], ready: Callable[[], bool]) -> None:
        self.folder, self.command, self.ready = folder, command, ready

    def start(self) -> None:
        self.process = subprocess.Popen(self.command, cwd=self.folder)
        if not within(30, lambda: self.exited() or self.ready()) or self.exited():
            self.process.kill()
            raise RuntimeError(f"did not start: {' '.join(self.command)}")

    def stop(self) -> None:
        # Repeated, because a single-process nginx misses a signal that lands just before it polls.
        for _ in range(15):
            self.process.terminate()
            if within(1, self.exited):
                return
        self.process.kill()
        raise RuntimeError(f"did not stop in 15 s: {' '.join(self.command)}")

    @contextmanager
    def running(self) -> Iterator[None]:
        self.start()
        try:
            yield
        finally:
            self.stop()

    def exited(self) -> bool:
        return self.process.poll() is not None

    def children(self) -> list[int]:
        pid = self.process.pid
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def processor_seconds(self) -> float:
        return sum(map(processor_seconds, [self.process.pid, *self.children()]))


def processor_seconds(pid: int, threads: str = "*") -> float:
    """Of the threads whose ids match, in the kernel too."""
    stats = Path(f"/proc/{pid}/task").glob(f"{threads}/schedstat")
    return sum(int(stat.read_text().split()[0]) for stat in stats) / 1e9

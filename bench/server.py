"""A throw-away nginx on loopback, in a temporary folder."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

BUILD = Path(__file__).resolve().parent.parent / "build"
TEMP_PATHS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@dataclass(frozen=True)
class Config:
    """Directives by the block they go in. `location` is the one under load. Configurations add up."""

    main: str = ""
    http: str = ""
    server: str = ""
    location: str = ""
    connections: int = 1000

    def __add__(self, other: "Config") -> "Config":
        return Config(
            f"{self.main}\n{other.main}",
            f"{self.http}\n{other.http}",
            f"{self.server}\n{other.server}",
            f"{self.location}\n{other.location}",
            max(self.connections, other.connections),
        )

    def text(self, port: int) -> str:
        return f"""
            {self.main}
            {"user root;" if os.geteuid() == 0 else ""}
            daemon off; pid nginx.pid; error_log stderr error;
            events {{ worker_connections {self.connections}; }}
            http {{
                access_log off; keepalive_requests 1000000000;
                {" ".join(f"{name}_temp_path {name};" for name in TEMP_PATHS)}
                {self.http}
                server {{
                    listen 127.0.0.1:{port} reuseport;
                    {self.server}
                    location / {{ {self.location} empty_gif; }}
                }}
            }}"""


TWO_WORKERS = Config(main="worker_processes 2;")


def module(path: str) -> Config:
    return Config(main=f'load_module "{BUILD / path}";')


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextmanager
def serve(config: Config, wrapper: Sequence[str] = ()) -> Iterator[int]:
    """Runs the nginx on PATH, under `wrapper` if given, and yields its port."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="throttle-bench-") as folder:
        Path(folder, "nginx.conf").write_text(config.text(port))
        command = [*wrapper, "nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
        process = subprocess.Popen(command, cwd=folder)
        try:
            await_start(process, Path(folder, "nginx.pid"))
            yield port
        finally:
            stop(process)


def await_start(process: subprocess.Popen[bytes], pid_file: Path) -> None:
    # nginx writes its pid once it listens.
    deadline = time.monotonic() + 30
    while not pid_file.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError("nginx did not start")
        time.sleep(0.02)


def stop(process: subprocess.Popen[bytes]) -> None:
    # Repeated, because a single-process nginx misses a signal that lands just before it polls.
    for _ in range(15):
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(1)
            return
    process.kill()
    raise RuntimeError("nginx did not stop in 15 s")

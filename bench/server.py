"""A throw-away nginx on loopback, in a temporary folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.daemon import Daemon, free_port, scratch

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
    """A relative path starts at build/."""
    return Config(main=f'load_module "{BUILD / path}";')


def proxy(port: int) -> Config:
    """Passes /backend on to that port, over connections that are kept."""
    return Config(
        http=f"upstream backend {{ server 127.0.0.1:{port}; keepalive 1000; keepalive_requests 10000000; }}",
        server="""location = /backend {
            proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection "";
        }""",
    )


class Nginx(Daemon):
    """The nginx on PATH, under `wrapper` if given."""

    def __init__(self, folder: Path, config: Config, wrapper: Sequence[str] = ()) -> None:
        command = [*wrapper, "nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
        # nginx writes its pid once it listens.
        super().__init__(folder, command, (folder / "nginx.pid").exists)
        self.port = free_port()
        self.configure(config)

    def configure(self, config: Config) -> None:
        (self.folder / "nginx.conf").write_text(config.text(self.port))


@contextmanager
def nginx_server(config: Config, wrapper: Sequence[str] = ()) -> Iterator[Nginx]:
    with scratch() as folder:
        nginx = Nginx(folder, config, wrapper)
        with nginx.running():
            yield nginx


@contextmanager
def serve(config: Config, wrapper: Sequence[str] = ()) -> Iterator[int]:
    """For those who need only the port."""
    with nginx_server(config, wrapper) as nginx:
        yield nginx.port

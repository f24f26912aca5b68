"""What a lookup in a large list adds to a request, and how long its file takes to load."""

import random
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from bench.client import API, Client, body
from bench.daemon import scratch
from bench.limiters import THROTTLE, Limit
from bench.meters import PHASE_TIMER, SERVER_CPU, time_phases
from bench.report import NO_FIGURE, Cell, Table, capped
from bench.sections.cost import RATIOS, ratio_cell
from bench.server import Config, serve
from bench.traffic import SHORT_KEY, send, send_passing

# The clients' numbers span three bytes, so that their lookups share no cache line by accident.
STRIDE = 1677
CLIENTS = range(0, 10_000 * STRIDE, STRIDE)
LISTED = CLIENTS[::100]
MOST_SECONDS = 2
REALIP = Config(http="set_real_ip_from 127.0.0.1;")


@dataclass(frozen=True)
class Family:
    """A kind of key. Entries are drawn from the `free_bits` below `base`, whose top 24 tell clients apart."""

    template: str
    base: int
    free_bits: int
    bits: int
    address_family: socket.AddressFamily | None

    def client(self, number: int) -> int:
        return self.base | number << (self.free_bits - 24)

    def entry(self, first: int, length: int) -> str:
        if self.address_family is None:
            return f"{first:016x}"
        address = socket.inet_ntop(self.address_family, first.to_bytes(self.bits // 8, "big"))
        return address if length == self.bits else f"{address}/{length}"


def from_address(address: str) -> str:
    return f"GET / HTTP/1.1\r\nHost: a\r\nX-Real-IP: {address}\r\n\r\n"


IPV4 = Family(from_address("%d.%d.%d.0"), 0, 32, 32, socket.AF_INET)
IPV6 = Family(from_address("2a%02x:%02x%02x::"), 0x2A << 120, 120, 128, socket.AF_INET6)
TEXTS = Family(SHORT_KEY.replace("00%02x%02x%02x", "%02x%02x%02x" + "0" * 10), 0, 64, 64, None)


@dataclass(frozen=True)
class Case:
    label: str
    family: Family
    prefix_lengths: tuple[int, ...]
    floor: float | None = None
    size: int = 1_000_000
    from_file: bool = True

    def entries(self) -> list[str]:
        """Random ranges, none twice, that cover the LISTED clients and no other."""
        family, draw = self.family, random.Random(1)

        def around(key: int, length: int) -> tuple[int, int]:
            return key >> (family.bits - length) << (family.bits - length), length

        barred = {around(family.client(n), length) for n in CLIENTS for length in self.prefix_lengths}
        ranges = {around(family.client(n), draw.choice(self.prefix_lengths)): None for n in LISTED}
        while len(ranges) < self.size:
            drawn = around(family.base | draw.getrandbits(family.free_bits), draw.choice(self.prefix_lengths))
            if drawn not in barred:
                ranges[drawn] = None
        return [family.entry(first, length) for first, length in ranges]


SCATTERED = Case("IPv4 addresses", IPV4, (32,), floor=2)
CASES = (
    SCATTERED,
    Case("IPv4, /24 to /32", IPV4, (24, 26, 28, 30, 32), floor=2),
    Case("IPv6, /48 and /64", IPV6, (48, 48, 48, 64)),
    Case("16-byte texts", TEXTS, (64,)),
    replace(
        SCATTERED, label="100,000 IPv4 addresses from the API", floor=None, size=100_000, from_file=False
    ),
)


def run(rounds: int) -> Table:
    table = Table(
        "Lists",
        "Nanoseconds that a lookup adds, with 1,000,000 entries in a file and 10,000 clients, 1% of them "
        f"listed; and seconds for nginx to start with that file. {RATIOS}",
        ["limit_req, ns", "geo, ns", "List, ns", "geo's load, s", "List's load, s"],
    )
    for case in CASES:
        added, seconds = measure(case, rounds)
        cells = [
            Cell(f"{added['limit_req']:,.0f}"),
            Cell(f"{added['geo']:,.0f}") if "geo" in added else NO_FIGURE,
            ratio_cell(added["list"], added["limit_req"], added["bare"], case.floor),
            Cell(f"{seconds['geo']:.2f}") if "geo" in added else NO_FIGURE,
            capped(seconds["list"], MOST_SECONDS) if case.from_file else NO_FIGURE,
        ]
        table.row(case.label, cells)
    return table


@cache
def measure(case: Case, rounds: int) -> tuple[dict[str, float], dict[str, float]]:
    """By contender: the nanoseconds that it adds to those of "bare", and its seconds to start."""
    entries, template = case.entries(), case.family.template
    key = None if case.family.address_family else "$args"
    configs = {"bare": Config(), "limit_req": Limit(key=key).limit_req()}

    with scratch() as folder, ExitStack() as stack:
        configs["list"] = whitelist(key, entries if case.from_file else None, folder)
        if key is None:
            configs["geo"] = geo(entries, folder)
        ports, seconds = {}, {}
        for name, config in configs.items():
            began = time.monotonic()
            ports[name] = stack.enter_context(serve(config + REALIP + PHASE_TIMER, SERVER_CPU))
            seconds[name] = time.monotonic() - began
        if not case.from_file:
            Client(ports["list"]).call("POST", body=body(entries))
        send_passing(ports["limit_req"], template, CLIENTS)
        for name in ports.keys() & {"list", "geo"}:
            listed = len(CLIENTS) - send(ports[name], template.replace("GET /", "GET /check"), CLIENTS)
            if listed != len(LISTED):
                raise RuntimeError(f"{name} has {listed} of the clients, not {len(LISTED)}")
        totals = time_phases(list(ports.values()), template, len(CLIENTS), rounds, STRIDE)

    added = {name: total - totals[0] for name, total in zip(ports, totals, strict=True)}
    return added | {"bare": totals[0]}, seconds


def whitelist(key: str | None, entries: list[str] | None, folder: Path) -> Config:
    """It makes a blacklist's lookup, but its hits go on to the end of the timed stretch."""
    parameters = f"key={key}" if key else ""
    if entries:
        (folder / "list").write_text("".join(f"{entry}\n" for entry in entries))
        parameters += f' "file={folder / "list"}"'
    return (THROTTLE + API) + Config(
        http=f"throttle_whitelist listed {parameters};",
        server="location /check { if ($throttle_in_listed) { return 429; } empty_gif; }",
        location="throttle listed;",
    )


def geo(entries: list[str], folder: Path) -> Config:
    """Read by `if`, as a blacklist made of geo is. A hit is "0", so that it passes too."""
    (folder / "geo").write_text("".join(f"{entry} 0;\n" for entry in entries))
    return Config(
        http=f'geo $listed {{ include "{folder / "geo"}"; }}',
        server="location /check { if ($listed = 0) { return 429; } empty_gif; }",
        location="if ($listed) { return 403; }",
    )

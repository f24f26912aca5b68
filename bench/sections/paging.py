"""How long other requests wait while the API pages through a large list."""

import json
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from bench.client import Client, addresses, blacklist, body
from bench.report import Cell, Table, capped
from bench.server import Config, serve
from bench.traffic import read_statuses

ENTRIES = 1_000_000
PAGE = 10_000
BATCH = 100_000
MOST_MILLISECONDS = 5
PAUSE_SECONDS = 0.0002


def run(rounds: int) -> Table:
    table = Table(
        "Paging",
        f"The slowest of the requests sent while {ENTRIES:,} entries are read in pages of {PAGE:,}, in "
        "milliseconds: the median of the rounds, and the worst. The same client asks an nginx with no module "
        "in turn, whose waits are the machine's own.",
        ["The paging worker", "Its worst", "Another nginx", "Its worst"],
    )
    entries = addresses(range(ENTRIES))
    with tempfile.TemporaryDirectory(prefix="throttle-bench-") as folder, serve(Config()) as control:
        file = Path(folder, "list")
        file.write_text("\n".join(entries))
        with serve(blacklist(f'"file={file}"')) as port:
            table.row("Idle for a second", measure(partial(time.sleep, 1), [port, control], rounds, None))
            table.row("Entries from a file", measure(partial(read_all, port), [port, control], rounds))
        with serve(blacklist(f"max_entries={ENTRIES}")) as port:
            for start in range(0, ENTRIES, BATCH):
                Client(port).call("POST", body=body(entries[start : start + BATCH]))
            table.row("Entries from the API", measure(partial(read_all, port), [port, control], rounds))
    return table


def measure(
    work: Callable[[], None], ports: Sequence[int], rounds: int, most: float | None = MOST_MILLISECONDS
) -> list[Cell]:
    """The target is for the median: a stall that paging causes comes in every round."""
    ours, control = zip(*(longest_waits(work, ports) for _ in range(rounds)), strict=True)
    usual = capped(median(ours), most) if most else Cell(f"{median(ours):.2f}")
    return [usual, *(Cell(f"{wait:.2f}") for wait in (max(ours), median(control), max(control)))]


def longest_waits(work: Callable[[], None], ports: Sequence[int]) -> list[float]:
    longest = [0.0] * len(ports)
    # In a thread, the work would hold up the timing by Python's interpreter lock.
    with ProcessPoolExecutor(1) as pool, ExitStack() as stack:
        working = pool.submit(work)
        connections = [stack.enter_context(socket.create_connection(("127.0.0.1", p), 30)) for p in ports]
        while not working.done():
            for i, connection in enumerate(connections):
                began = time.perf_counter()
                connection.sendall(b"HEAD / HTTP/1.1\r\nHost: a\r\n\r\n")
                if read_statuses(connection, 1) != [b"200"]:
                    raise RuntimeError("a request was refused")
                longest[i] = max(longest[i], (time.perf_counter() - began) * 1000)
            time.sleep(PAUSE_SECONDS)
        working.result()
    return longest


def read_all(port: int) -> None:
    client, cursor, count = Client(port), "", 0
    while cursor is not None:
        page = client.call("GET", f"limit={PAGE}&cursor={cursor}")
        # Parsing a whole page would take more of the machine than serving it does.
        count += page.count(b'"entry":')
        cursor = json.loads(b"{" + page[page.rindex(b'"next":') :])["next"]
    if count != ENTRIES:
        raise RuntimeError(f"the pages held {count} entries, not {ENTRIES}")

"""How long the API takes, in a small list and in a large one."""

from statistics import median

from bench.client import Client, addresses, blacklist, body
from bench.meters import milliseconds
from bench.report import Cell, Table
from bench.server import serve

SIZES = (100, 100_000)
CALLS_PER_ROUND = 25


def run(rounds: int) -> Table:
    table = Table(
        "API",
        "Median milliseconds for a call on an open connection. A change is synced to disk before its reply.",
        [f"{size:,} entries" for size in SIZES],
    )
    columns = [measure(size, rounds * CALLS_PER_ROUND) for size in SIZES]
    for label in columns[0]:
        table.row(label, [Cell(f"{median(column[label]):,.2f}") for column in columns])
    return table


def measure(size: int, calls: int) -> dict[str, list[float]]:
    samples: dict[str, list[float]] = {}
    with serve(blacklist(f"max_entries={size + 1}")) as port:
        client = Client(port)

        def sample(label: str, method: str, query: str = "", body: bytes = b"") -> None:
            samples.setdefault(label, []).append(milliseconds(lambda: client.call(method, query, body)))

        sample("One POST of them all", "POST", body=body(addresses(range(size))))
        for entry in addresses(range(size, size + calls)):
            sample("POST of one more", "POST", body=body([entry]))
            sample("DELETE of it", "DELETE", f"entry={entry}")
            sample("GET of a page of 100", "GET", "limit=100")
    return samples

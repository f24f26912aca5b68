"""The most that one request pays for growing a table, or for making room in a full one."""

from bench.limiters import KINDS, Limit
from bench.meters import PEAK_TIMER, read_timer
from bench.report import Cell, Table, capped
from bench.server import Config, serve
from bench.traffic import SHORT_KEY, send_passing

MOST_MILLISECONDS = 1

# A label, a limit, and how many new keys it gets.
CASES = (
    ("Growing to 1,000,000 keys", Limit(megabytes=128, once=True), 1_000_000),
    ("100,000 keys into a 1m zone", Limit(megabytes=1, once=True), 100_000),
)


def run(rounds: int) -> Table:
    table = Table(
        "Upkeep",
        "The most processor time that one request spent between the post-read and precontent phases, in "
        "milliseconds. Every key is new, and its count is saved in the background.",
        ["No limiter", *(kind.name for kind in KINDS)],
    )
    for label, limit, keys in CASES:
        bare = Cell(f"{peak(limit.bare(), keys):.2f}")
        table.row(label, [bare, *(least_peak(limit.throttle(kind), keys, rounds) for kind in KINDS)])
    return table


def least_peak(config: Config, keys: int, rounds: int) -> Cell:
    """A thread's clock also runs through interrupts and a hypervisor's pauses. Those do not recur, and
    the table's own work does, so a run over the target is repeated. The cell shows every run."""
    peaks = [peak(config, keys)]
    while peaks[-1] >= MOST_MILLISECONDS and len(peaks) < rounds:
        peaks.append(peak(config, keys))
    last = capped(peaks.pop(), MOST_MILLISECONDS)
    return Cell("".join(f"{earlier:.2f}, then " for earlier in peaks) + last.text, last.missed)


def peak(config: Config, keys: int) -> float:
    with serve(config + PEAK_TIMER) as port:
        send_passing(port, SHORT_KEY, range(keys))
        return read_timer(port) / 1e6

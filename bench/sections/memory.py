"""How many live keys a zone holds."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.limiters import BUCKET, FIXED, KINDS, NAMES, SLIDING, Limit
from bench.meters import CPUS
from bench.report import Cell, Table
from bench.server import Config, serve
from bench.traffic import LONG_KEY, SHORT_KEY, send, send_passing

LIMIT = Limit(megabytes=10, once=True)
FLOORS = {BUCKET: 250_000, FIXED: 250_000, SLIDING: 100_000}
LIMIT_REQ_GUESS = 80_000


def run(_rounds: int) -> Table:
    table = Table(
        "Memory",
        "Live keys that a 10m zone holds with under 0.1% forgotten, to within 2%. Each key spends its one "
        "request and asks again: one that passes was forgotten.",
        NAMES,
    )
    floors = [FLOORS[kind] for kind in KINDS]
    for label, template in (("8-byte keys", SHORT_KEY), ("200-byte keys", LONG_KEY)):
        trials = [partial(holds, config, template) for config in LIMIT.contenders()]
        with ThreadPoolExecutor(len(CPUS)) as pool:
            stock, *ours = pool.map(largest, trials, [LIMIT_REQ_GUESS, *floors])
        cells = [Cell(f"{n:,} (need {floor:,})", n < floor) for n, floor in zip(ours, floors, strict=True)]
        table.row(label, [Cell(f"{stock:,}"), *cells])
    return table


def holds(config: Config, template: str, keys: int) -> bool:
    with serve(config) as port:
        send_passing(port, template, range(keys))
        # Newest first: otherwise each forgotten key, coming back, pushes out the next to be asked.
        return send(port, template, range(keys)[::-1]) < keys / 1000


def largest(fits: Callable[[int], bool], guess: int) -> int:
    """The guess is tried first, so the search's coarseness never turns a pass into a miss."""
    low, high = 0, guess
    while fits(high):
        low, high = high, high * 5 // 4
    while high - low > max(high // 50, 1):
        middle = (low + high) // 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low

"""What a limit adds to a request that passes, and how many times less that is than limit_req adds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bench.limiters import KINDS, NAMES, SLIDING, Limit
from bench.meters import instructions, nanoseconds
from bench.report import Cell, Table
from bench.server import Config
from bench.traffic import FORWARDED, LONG_KEY, SHORT_KEY

Meter = Callable[[Sequence[Config], str, int], list[float]]

RATIOS = "In brackets: limit_req's cost over ours, and the least that it should be."
TIMED = f"Nanoseconds added between the post-read and precontent phases. {RATIOS}"


@dataclass(frozen=True)
class Case:
    label: str
    keys: int = 10_000
    limit: Limit = field(default_factory=Limit)
    template: str = SHORT_KEY
    shared: Config = field(default_factory=Config)
    # The least ratios for a bucket or fixed window, and for a sliding window.
    floors: tuple[float, float] | None = (2, 1.5)


INSTRUCTION_FLOORS = (1.8, 1.5)

LONG = Case("200-byte keys", template=LONG_KEY)
ONE_ADDRESS = Case("Default key, one address", keys=1, limit=Limit(key=None))
MANY_ADDRESSES = Case(
    "Default key, through realip",
    limit=Limit(key=None),
    template=FORWARDED,
    shared=Config(http="set_real_ip_from 127.0.0.1;"),
)
# limit_req does none of this work, so no ratio is owed.
COMPOSITE = Case("`key=$host:$args`", limit=Limit(key="$host:$args"), floors=None)
TIER = Case("`rate=$var`", limit=Limit(tier=True), floors=None)
HEADERS = Case("`throttle_headers all`", limit=Limit(headers=True), floors=None)


def by_key_count(rounds: int) -> Table:
    cases = [
        Case("1 key", keys=1),
        Case("100 keys", keys=100),
        Case("10,000 keys"),
        Case("500,000 keys", keys=500_000, floors=(4, 3)),
        Case("10,000 keys, 3 rules", limit=Limit(rules=3), floors=(2.5, 2)),
    ]
    return compare("Time, by number of keys", TIMED, cases, partial(nanoseconds, rounds=rounds))


def by_shape(rounds: int) -> Table:
    cases = [LONG, ONE_ADDRESS, MANY_ADDRESSES, COMPOSITE]
    note = f"{TIMED} 10,000 keys, unless one is named."
    return compare("Time, by shape of rule", note, cases, partial(nanoseconds, rounds=rounds))


def with_metrics(rounds: int) -> Table:
    cases = [Case(f"{keys:,} keys", keys, Limit(metrics=True)) for keys in (100, 10_000)]
    note = f"{TIMED} A location has `throttle_metrics`, so each rule keeps totals."
    return compare("Time, with metrics", note, cases, partial(nanoseconds, rounds=rounds))


def in_instructions(_rounds: int) -> Table:
    cases = [Case("8-byte keys"), LONG, MANY_ADDRESSES, TIER, HEADERS]
    cases = [replace(case, keys=1_000, floors=case.floors and INSTRUCTION_FLOORS) for case in cases]
    note = f"Instructions added to a whole request, with 1,000 keys. {RATIOS}"
    return compare("Instructions", note, cases, instructions)


def compare(title: str, note: str, cases: Iterable[Case], meter: Meter) -> Table:
    table = Table(title, note, NAMES)
    for case in cases:
        configs = [config + case.shared for config in (case.limit.bare(), *case.limit.contenders())]
        bare, *totals = meter(configs, case.template, case.keys)
        stock, *ours = (total - bare for total in totals)
        cells = [Cell(f"{stock:,.0f}")]
        for kind, added in zip(KINDS, ours, strict=True):
            cells.append(
                ratio_cell(added, stock, bare, case.floors[kind is SLIDING] if case.floors else None)
            )
        table.row(case.label, cells)
    return table


def ratio_cell(added: float, stock: float, bare: float, floor: float | None, decimals: int = 0) -> Cell:
    # A cost lost in the noise counts as 1% of the bare figure.
    ratio = stock / max(added, bare / 100)
    if floor is None:
        return Cell(f"{added:,.{decimals}f} ({ratio:.2f}x)")
    return Cell(f"{added:,.{decimals}f} ({ratio:.2f}x, need {floor:g})", missed=ratio < floor)

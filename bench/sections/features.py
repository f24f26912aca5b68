"""Every feature at a usual size and at ten times that, beside its peers."""

from bench.features import Reading, calls, lifecycle, passing, transfers
from bench.report import NO_FIGURE, Cell, Table

GROUPS = (
    passing.local_rules,
    passing.proxied_rules,
    passing.shared_rules,
    passing.list_lookups,
    transfers.whole_requests,
    transfers.queues,
    transfers.downloads,
    calls.list_calls,
    calls.rule_calls,
    lifecycle.state,
    lifecycle.reloads,
)


def run(rounds: int) -> Table:
    table = Table(
        "Every feature",
        "In brackets: how many times better than the fastest peer, which is named first; under 1 is worse. "
        "Nanoseconds are those added to the start and the end of a request that passes. For shared rules, "
        "microseconds are the processor time added in the worker and in Redis together.",
        ["Usual size", "The module", "Peers", "At ten times the size", "Peers"],
    )
    for group in GROUPS:
        for usual, tenfold in zip(group(1, rounds), group(10, rounds), strict=True):
            table.row(usual.label, [Cell(usual.size), *cells(usual), *cells(tenfold)])
    return table


def cells(reading: Reading) -> list[Cell]:
    if not reading.peers:
        return [Cell(rounded(reading.ours)), NO_FIGURE]
    peers = sorted(reading.peers.items(), key=lambda peer: peer[1], reverse=reading.more_is_better)
    ours, best = max(reading.ours, reading.resolution), peers[0][1]
    ratio = ours / best if reading.more_is_better else best / ours
    need = f", need {reading.floor:g}" if reading.floor else ""
    return [
        Cell(f"{rounded(reading.ours)} ({ratio:.2f}x{need})", missed=bool(need) and ratio < reading.floor),
        Cell(", ".join(f"{name} {rounded(figure)}" for name, figure in peers)),
    ]


def rounded(figure: float) -> str:
    return f"{figure:,.{0 if figure >= 20 else 1 if figure >= 2 else 2}f}"

"""The benchmark's sections. Each takes the number of rounds and fills one table."""

from collections.abc import Callable

from bench.report import Table
from bench.sections import (
    api,
    bandwidth,
    concurrency,
    cost,
    idle,
    lists,
    memory,
    pacing,
    paging,
    queue,
    throughput,
    upkeep,
)

SECTIONS: dict[str, Callable[[int], Table]] = {
    "time": cost.by_key_count,
    "shapes": cost.by_shape,
    "instructions": cost.in_instructions,
    "idle": idle.run,
    "throughput": throughput.run,
    "memory": memory.run,
    "lists": lists.run,
    "api": api.run,
    "paging": paging.run,
    "upkeep": upkeep.run,
    "concurrency": concurrency.run,
    "queue": queue.run,
    "bandwidth": bandwidth.run,
    "pacing": pacing.run,
}

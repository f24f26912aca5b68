"""The benchmark's sections. Each takes the number of rounds and fills one table."""

from collections.abc import Callable

from bench.report import Table
from bench.sections import cost, idle, memory, throughput

SECTIONS: dict[str, Callable[[int], Table]] = {
    "time": cost.by_key_count,
    "shapes": cost.by_shape,
    "instructions": cost.in_instructions,
    "idle": idle.run,
    "throughput": throughput.run,
    "memory": memory.run,
}

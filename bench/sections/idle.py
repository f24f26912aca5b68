"""What a location with no rule pays for the module's being in use elsewhere."""

from dataclasses import replace

from bench.limiters import BUCKET, Limit
from bench.meters import instructions
from bench.report import Cell, Table
from bench.server import Config, module
from bench.traffic import SHORT_KEY

MOST_OVER_EMPTY_HOOK = 30


def run(_rounds: int) -> Table:
    table = Table(
        "A location with no rule",
        "Instructions added to a whole request, while another location has a rule.",
        ["An empty preaccess handler", "The module", "Difference"],
    )
    limited = Limit().throttle(BUCKET)
    elsewhere = replace(limited, server=f"location /limited {{ {limited.location} }}", location="")
    # The others get that location too, so that all three search the same tree.
    unlimited = Config(server="location /limited {}")
    configs = [unlimited, unlimited + module("bench/empty_hook.so"), elsewhere]

    bare, hook, ours = instructions(configs, SHORT_KEY, keys=1)
    over = round(ours - hook)
    difference = Cell(f"{over} (at most {MOST_OVER_EMPTY_HOOK})", missed=over > MOST_OVER_EMPTY_HOOK)
    table.row("Instructions", [Cell(f"{hook - bare:.0f}"), Cell(f"{ours - bare:.0f}"), difference])
    return table

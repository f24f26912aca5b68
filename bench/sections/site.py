"""What a whole gateway's lists and rules add to a request, beside the same in nginx's own directives."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.limiters import ALLOWANCE, METRICS, THROTTLE
from bench.meters import instructions, nanoseconds
from bench.report import Cell, Table
from bench.sections.cost import ratio_cell
from bench.server import Config
from bench.traffic import SHORT_KEY

OFFICE, BANNED = "192.0.2.0/24", "198.51.100.0/24"
PLANS = Config(http="map $http_host $plan { default pro; other free; }")

# limit_req needs a zone for each plan, and an empty key to leave a client out.
STOCK = PLANS + Config(
    http=f"""
        geo $office {{ default 0; {OFFICE} 1; }}
        geo $banned {{ default 0; {BANNED} 1; }}
        map $office $client {{ 0 $binary_remote_addr; 1 ""; }}
        map $plan $pro {{ pro $args; }}
        map $plan $free {{ free $args; }}
        limit_req_zone $client zone=perip:8m rate=1r/m;
        limit_req_zone $pro zone=pro:128m rate=2r/m;
        limit_req_zone $free zone=free:8m rate=1r/m;
        limit_conn_zone $args zone=slots:8m;""",
    location="if ($banned) { return 403; } limit_conn slots 1000;"
    + "".join(f"limit_req zone={zone} burst={ALLOWANCE} nodelay;" for zone in ("perip", "pro", "free")),
)


def ours(folder: Path) -> Config:
    (folder / "office").write_text(f"{OFFICE}\n")
    (folder / "banned").write_text(f"{BANNED}\n")
    rules = Config(
        http=f"""
            map $plan $quota {{ pro {ALLOWANCE}r/10m; free 1000r/10m; }}
            throttle_zone default 128m;
            throttle_whitelist office "file={folder / "office"}";
            throttle_blacklist banned "file={folder / "banned"}";
            throttle_token_bucket perip rate=1r/m burst={ALLOWANCE} ban=banned ban_after=1000r/m;
            throttle_fixed_window plan key=$args rate=$quota default_rate=1000r/10m;
            throttle_concurrency slots key=$args max=1000;""",
        location="throttle office banned perip plan slots;",
    )
    return THROTTLE + PLANS + METRICS + rules


def run(rounds: int) -> Table:
    table = Table(
        "A whole site",
        "A whitelist, a blacklist with automatic bans, a limit for each address, a quota by plan, a cap on "
        "requests in flight, and metrics. Stock nginx does the same with `geo`, `map`, `limit_req` and "
        "`limit_conn`, but has no bans or metrics. In brackets: its cost over ours, and the least that it "
        "should be.",
        ["Stock nginx", "The module"],
    )
    with tempfile.TemporaryDirectory() as folder:
        configs = [Config(), STOCK, ours(Path(folder))]
        for keys, floor in ((100, 2), (10_000, 3)):
            table.row(f"{keys:,} keys, ns", cells(nanoseconds(configs, SHORT_KEY, keys, rounds), floor))
        table.row("1,000 keys, instructions", cells(instructions(configs, SHORT_KEY, 1_000), 2))
    return table


def cells(figures: Sequence[float], floor: float) -> list[Cell]:
    bare, stock, module = figures
    return [Cell(f"{stock - bare:,.0f}"), ratio_cell(module - bare, stock - bare, bare, floor)]

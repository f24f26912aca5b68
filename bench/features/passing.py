"""What each kind of rule, and each option, adds to a request that passes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bench.features import Reading
from bench.fleet import Contender, shared, unlimited, whole_microseconds
from bench.limiters import ALLOWANCE, BUCKET, FIXED, KINDS, LEAKY, SLIDING, Limit, rule
from bench.meters import BOTH_ENDS_TIMER, LOAD_CPU, nanoseconds
from bench.peers import LIMIT_CONN, lua_dict, redis_lua
from bench.sections import lists
from bench.server import Config, proxy, serve
from bench.traffic import SHORT_KEY

KEYS = 10_000
LIMIT = Limit()


@dataclass(frozen=True)
class Feature:
    label: str
    config: Config
    peers: Mapping[str, Config]
    floor: float = 0


RATE_PEERS = {"limit_req": LIMIT.limit_req(), "Lua": lua_dict()}
SLOT_PEERS = {"limit_conn": LIMIT_CONN}
SLOTS = "max=10000"


def mapped(**values: object) -> Config:
    return Config(http=" ".join(f'map $host ${name} {{ default "{it}"; }}' for name, it in values.items()))


# limit_req has a zone for each tier, and the key of all but one is empty.
TIER_PEERS = {
    "limit_req": Limit(key="$gold").limit_req()
    + mapped(gold="$args", free="")
    + Config(http="limit_req_zone $free zone=free:1m rate=1r/m;", location="limit_req zone=free;"),
    "Lua": lua_dict("tonumber(ngx.var.plan)") + mapped(plan=ALLOWANCE),
}
LUA_HEADERS = f"""
    ngx.header["RateLimit-Policy"] = '"r0";q={ALLOWANCE};w=600'
    ngx.header["RateLimit"] = '"r0";r=' .. left .. ";t=" .. ngx.shared.counts:ttl(ngx.var.args)"""
BANS = Config(http="throttle_blacklist banned key=$args;")

LOCAL = (
    Feature(BUCKET.name, LIMIT.throttle(BUCKET), RATE_PEERS, floor=2),
    Feature(LEAKY.name, LIMIT.throttle(LEAKY), RATE_PEERS),
    Feature(FIXED.name, LIMIT.throttle(FIXED), RATE_PEERS, floor=2),
    Feature(SLIDING.name, LIMIT.throttle(SLIDING), RATE_PEERS, floor=1.5),
    Feature("Concurrency", rule("concurrency", SLOTS), SLOT_PEERS),
    Feature("`warmup=`", rule("token_bucket", f"rate={ALLOWANCE}r/m warmup=10m"), RATE_PEERS),
    Feature("`queue=`, with none waiting", LIMIT.throttle(BUCKET, "queue=100"), RATE_PEERS),
    Feature(
        "`ban=`, with none banned", LIMIT.throttle(BUCKET, "ban=banned ban_after=9r/m") + BANS, RATE_PEERS
    ),
    Feature(
        "Tiers, from a `map`",
        rule("fixed_window", "rate=$plan default_rate=1r/m") + mapped(plan=FIXED.ample_rate),
        TIER_PEERS,
    ),
    Feature("`RateLimit` headers", Limit(headers=True).throttle(FIXED), {"Lua": lua_dict(then=LUA_HEADERS)}),
)
# No peer here does these jobs, so they stand beside the nearest plain limit.
PROXIED = (
    Feature("`final_cost=`", LIMIT.throttle(BUCKET, "final_cost=$upstream_response_length"), RATE_PEERS),
    Feature("`adaptive`", rule("concurrency", f"{SLOTS} adaptive min=100"), SLOT_PEERS),
    Feature("Breaker", rule("breaker", "error_ratio=50%"), SLOT_PEERS),
)


def local_rules(scale: int, rounds: int) -> list[Reading]:
    return timed(LOCAL, "ns", SHORT_KEY, KEYS * scale, rounds)


def proxied_rules(scale: int, rounds: int) -> list[Reading]:
    """These learn from an upstream's answer."""
    with serve(Config(), LOAD_CPU) as origin:

        def proxied(config: Config) -> Config:
            return replace(config, server=config.location, location="") + proxy(origin)

        template = SHORT_KEY.replace("/?", "/backend?")
        return timed(PROXIED, "proxied, ns", template, KEYS // 10 * scale, rounds, proxied)


def timed(
    features: Sequence[Feature],
    unit: str,
    template: str,
    keys: int,
    rounds: int,
    place: Callable[[Config], Config] = lambda config: config,
) -> list[Reading]:
    configs = list(
        dict.fromkeys(it for feature in features for it in (*feature.peers.values(), feature.config))
    )
    placed = [place(config) for config in (Config(), *configs)]
    bare, *totals = nanoseconds(placed, template, keys, rounds, timer=BOTH_ENDS_TIMER)
    added = {config: total - bare for config, total in zip(configs, totals, strict=True)}
    return [
        Reading(
            f"{feature.label}, {unit}",
            f"{keys:,} keys",
            added[feature.config],
            {name: added[peer] for name, peer in feature.peers.items()},
            feature.floor,
            resolution=bare / 100,
        )
        for feature in features
    ]


def shared_rules(scale: int, rounds: int) -> list[Reading]:
    keys = KEYS // 10 * scale
    ours = {kind.name.lower(): LIMIT.throttle(kind, "redis=main") for kind in (*KINDS, LEAKY)}
    ours["concurrency"] = rule("concurrency", f"{SLOTS} redis=main")
    ours["bandwidth"] = rule("bandwidth", "rate=100m redis=main")
    contenders: list[Contender] = [unlimited, redis_lua, *map(shared, ours.values())]
    bare, lua, *totals = whole_microseconds(contenders, keys, rounds, seconds=0.5)
    peers = {"Redis+Lua": lua - bare}
    return [
        Reading(f"Shared {name}, µs", f"{keys:,} keys", total - bare, peers, resolution=bare / 100)
        for name, total in zip(ours, totals, strict=True)
    ]


def list_lookups(scale: int, rounds: int) -> list[Reading]:
    case = replace(lists.SCATTERED, size=100_000 * scale)
    added, seconds = lists.measure(case, rounds)
    size = f"{case.size:,} addresses"
    return [
        Reading("List lookup, ns", size, added["list"], {"geo": added["geo"]}),
        Reading("Start with a list's file, ms", size, 1000 * seconds["list"], {"geo": 1000 * seconds["geo"]}),
    ]

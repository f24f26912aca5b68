"""The same limit, written for limit_req and for each kind of rule."""

import os
from dataclasses import dataclass, replace

from bench.server import Config, module

# So many that nothing is refused. With a slow refill, every key also stays live.
ALLOWANCE = 20_000_000

MODULE = module(os.environ.get("TEST_NGINX_MODULE", "ngx_http_throttle_module.so"))
# The state folder is under the prefix, so each server starts with none and takes its own away.
THROTTLE = MODULE + Config(http="throttle_state_path state;")
METRICS = Config(server="location = /metrics { throttle_metrics; }")


@dataclass(frozen=True)
class Kind:
    name: str
    ample_rate: str
    ample_extra: str = ""

    @property
    def word(self) -> str:
        return self.name.lower().replace(" ", "_")


BUCKET = Kind("Token bucket", "1r/m", f"burst={ALLOWANCE}")
FIXED = Kind("Fixed window", f"{ALLOWANCE}r/10m")
SLIDING = Kind("Sliding window", f"{ALLOWANCE}r/10m")
# Its keys do not stay live: no rate that refuses nothing leaves anything in use.
LEAKY = Kind("Leaky bucket", "1000000000r/s")
# Those that are set against limit_req in every table.
KINDS = (BUCKET, FIXED, SLIDING)
NAMES = ("limit_req", *(kind.name for kind in KINDS))


@dataclass(frozen=True)
class Limit:
    """`key=None` is the client's address. `once` admits one request a key, where the default admits all."""

    key: str | None = "$args"
    rules: int = 1
    megabytes: int = 128
    once: bool = False
    tier: bool = False
    headers: bool = False
    metrics: bool = False

    def bare(self) -> Config:
        """No limiter, but the work that all contenders share."""
        tiers = " ".join(f"set ${kind.word}_rate {kind.ample_rate};" for kind in KINDS)
        return Config(location=tiers if self.tier else "", server="location = /metrics {}" * self.metrics)

    def limit_req(self) -> Config:
        key = self.key or "$binary_remote_addr"
        burst = "" if self.once else f"burst={ALLOWANCE} nodelay"
        # At its default level, limit_req would spend its time logging each refusal.
        config = self.bare() + Config(http="limit_req_status 429; limit_req_log_level info;")
        for i in range(self.rules):
            config += Config(
                http=f"limit_req_zone {key} zone=z{i}:{self.megabytes}m rate=1r/m;",
                location=f"limit_req zone=z{i} {burst};",
            )
        return config

    def throttle(self, kind: Kind, parameters: str = "") -> Config:
        key = f"key={self.key}" if self.key else ""
        rate = f"${kind.word}_rate default_rate=1r/h" if self.tier else kind.ample_rate
        allowance = "rate=1r/30d" if self.once else f"rate={rate} {kind.ample_extra}"
        config = replace(self, metrics=False).bare() + THROTTLE
        config += Config(http=f"throttle_zone default {self.megabytes * self.rules}m; throttle_log info;")
        if self.headers:
            config += Config(location="throttle_headers all;")
        if self.metrics:
            config += METRICS
        for i in range(self.rules):
            rule = f"throttle_{kind.word} r{i} {key} {allowance} {parameters};"
            config += Config(http=rule, location=f"throttle r{i};")
        return config

    def contenders(self) -> list[Config]:
        """In the order of NAMES."""
        return [self.limit_req(), *map(self.throttle, KINDS)]


def rule(kind: str, parameters: str) -> Config:
    """One rule of any kind, with the key that `Limit` has by default."""
    declaration = f"throttle_zone default 128m; throttle_{kind} r0 key=$args {parameters};"
    return THROTTLE + Config(http=declaration, location="throttle r0;")

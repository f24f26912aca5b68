"""The same limit, written for limit_req and for each kind of rule."""

from dataclasses import dataclass

from bench.server import Config, module

# So many that nothing is refused. With a slow refill, every key also stays live.
ALLOWANCE = 20_000_000

# The state folder is under the prefix, so each server starts with none and takes its own away.
THROTTLE = module("ngx_http_throttle_module.so") + Config(http="throttle_state_path state;")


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

    def bare(self) -> Config:
        """No limiter, but the work that all contenders share."""
        tiers = " ".join(f"set ${kind.word}_rate {kind.ample_rate};" for kind in KINDS)
        return Config(location=tiers if self.tier else "")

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

    def throttle(self, kind: Kind) -> Config:
        key = f"key={self.key}" if self.key else ""
        rate = f"${kind.word}_rate default_rate=1r/h" if self.tier else kind.ample_rate
        allowance = "rate=1r/30d" if self.once else f"rate={rate} {kind.ample_extra}"
        config = self.bare() + THROTTLE
        config += Config(http=f"throttle_zone default {self.megabytes * self.rules}m; throttle_log info;")
        if self.headers:
            config += Config(location="throttle_headers all;")
        for i in range(self.rules):
            config += Config(http=f"throttle_{kind.word} r{i} {key} {allowance};", location=f"throttle r{i};")
        return config

    def contenders(self) -> list[Config]:
        """In the order of NAMES."""
        return [self.limit_req(), *map(self.throttle, KINDS)]

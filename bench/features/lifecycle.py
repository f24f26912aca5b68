"""How long it takes to stop, start and reload."""

import signal
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench.daemon import Daemon, within
from bench.features import Reading
from bench.limiters import BUCKET, THROTTLE, Limit
from bench.meters import milliseconds
from bench.redis import redis_server
from bench.server import Config, Nginx, nginx_server
from bench.traffic import SHORT_KEY, send, send_passing

FILL_REDIS = "for i = 1, ARGV[1] do redis.call('SET', string.format('%08x', i), 1, 'EX', 86400) end return 0"


def state(scale: int, rounds: int) -> list[Reading]:
    keys = 100_000 * scale

    def lasting(megabytes: int) -> Config:
        return Limit(once=True, megabytes=megabytes).throttle(BUCKET)

    with nginx_server(lasting(128)) as nginx:
        send_passing(nginx.port, SHORT_KEY, range(keys))
        # With its file gone, a stop has every key to save, and not just those since the last save.
        forget = (nginx.folder / "state/default.counts").unlink
        restart(nginx)
        stop, start = map(median, zip(*(restart(nginx, forget) for _ in range(rounds)), strict=True))
        same = median(reload(nginx, lasting(128)) for _ in range(rounds))
        resized = median(reload(nginx, lasting(129 + i)) for i in range(rounds))
        if send(nginx.port, SHORT_KEY, range(0, keys, 100)):
            raise RuntimeError("counts were lost")

    with redis_server() as redis:
        redis.call("EVAL", FILL_REDIS, 0, keys)
        # Timed apart from the stop, which Redis puts off until its next tenth of a second.
        save = median(milliseconds(lambda: redis.call("SAVE")) for _ in range(rounds))
        load = median(restart(redis)[1] for _ in range(rounds))
        if redis.size() != keys:
            raise RuntimeError("Redis lost keys")

    # A reload does not touch limit_req's keys, so it needs none.
    stock = reload_time(Limit().limit_req(), rounds)
    size = f"{keys:,} keys"
    return [
        Reading("Stop, saving every count, ms", size, stop, {"Redis": save}),
        Reading("Start, loading them, ms", size, start, {"Redis": load}),
        Reading("Reload, ms", size, same, {"limit_req": stock}),
        Reading("Reload that copies them to a resized zone, ms", size, resized),
    ]


def restart(daemon: Daemon, prepare: Callable[[], None] = lambda: None) -> tuple[float, float]:
    """The milliseconds to stop, and to start."""
    prepare()
    return milliseconds(daemon.stop), milliseconds(daemon.start)


def reloads(scale: int, rounds: int) -> list[Reading]:
    names = [f"r{i}" for i in range(100 * scale)]

    def each(declaration: str, use: str) -> Config:
        return Config(
            http=" ".join(declaration.format(name) for name in names),
            server=" ".join(f"location = /{name} {{ {use.format(name)} }}" for name in names),
        )

    ours = THROTTLE + each("throttle_token_bucket {} key=$args rate=10r/s;", "throttle {};")
    stock = each("limit_req_zone $args zone={}:32k rate=10r/s;", "limit_req zone={};")
    peers = {"limit_req": reload_time(stock, rounds)}
    return [Reading("Reload, ms", f"{len(names):,} rules", reload_time(ours, rounds), peers)]


def reload_time(config: Config, rounds: int) -> float:
    with nginx_server(config) as nginx:
        return median(reload(nginx, config) for _ in range(rounds))


def reload(nginx: Nginx, config: Config) -> float:
    """The milliseconds until a new worker waits for requests. The old one goes on taking them for a while."""

    def ready() -> list[int]:
        """nginx names a worker just before its event loop begins."""
        try:
            return [pid for pid in nginx.children() if b"worker" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        except (FileNotFoundError, ProcessLookupError):
            return []

    def expect(workers: int) -> None:
        if not within(30, lambda: len(nginx.children()) == workers == len(ready())):
            raise RuntimeError("the reload failed")

    expect(workers=1)
    nginx.configure(config)
    nginx.process.send_signal(signal.SIGHUP)
    taken = milliseconds(lambda: expect(workers=2))
    expect(workers=1)
    return taken

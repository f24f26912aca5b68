"""What a request costs, in nanoseconds and in instructions.

Each meter takes configurations, the first of them with no limiter, and gives a figure for each.
"""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

from bench.server import Config, module, serve
from bench.traffic import Flood, send_passing

CPUS = sorted(os.sched_getaffinity(0))
SERVER_CPU, LOAD_CPU = (["taskset", "-c", str(cpu)] for cpu in (CPUS[0], CPUS[-1]))
STOPWATCH = Config(server="location = /ns { return 200 $stopwatch_ns; }")
PHASE_TIMER = module("bench/phase_timer.so") + STOPWATCH
PEAK_TIMER = module("bench/peak_timer.so") + STOPWATCH
COUNTED_REQUESTS = 5_000

# Keeps the server on a port in some state while it is measured.
Setting = Callable[[int], AbstractContextManager[object]]


def take_turns(ports: Sequence[int], rounds: int, sample: Callable[[int], float]) -> list[float]:
    """Sets each sample against the first server's in the same round, because a machine's speed drifts."""
    samples = [[sample(port) for port in ports] for _ in range(rounds)]
    bare = median(row[0] for row in samples)
    return [bare + median(row[i] - row[0] for row in samples) for i in range(len(ports))]


def nanoseconds(
    configs: Sequence[Config], template: str, keys: int, rounds: int, setting: Setting = nullcontext
) -> list[float]:
    """Time between the post-read and precontent phases, with one worker."""
    with ExitStack() as stack:
        ports = [stack.enter_context(serve(config + PHASE_TIMER, SERVER_CPU)) for config in configs]
        for port in ports:
            stack.enter_context(setting(port))
        for port in ports[1:]:
            send_passing(port, template, range(keys))
        return time_phases(ports, template, keys, rounds)


def time_phases(ports: Sequence[int], template: str, keys: int, rounds: int, stride: int = 1) -> list[float]:
    """As `nanoseconds`, on servers that are running with PHASE_TIMER."""
    flood = Flood(template, keys, connections=16, depth=16, stride=stride)

    def sample(port: int) -> float:
        read_timer(port)
        flood.run(port, LOAD_CPU)
        return read_timer(port)

    return take_turns(ports, rounds, sample)


def read_timer(port: int) -> float:
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", "/ns", headers={"Connection": "close"})
    return float(connection.getresponse().read())


def processor_seconds(pid: int) -> float:
    """Of all the process's threads, in the kernel too."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def instructions(configs: Sequence[Config], template: str, keys: int) -> list[float]:
    """Instructions of a whole request: the difference of two runs leaves out start-up and new keys."""

    def total(config: Config, requests: int) -> int:
        with tempfile.NamedTemporaryFile() as counts:
            callgrind = ["valgrind", "--quiet", "--tool=callgrind", f"--callgrind-out-file={counts.name}"]
            with serve(config + Config(main="master_process off;"), callgrind) as port:
                send_passing(port, template, [i * 7919 % keys for i in range(requests)], depth=1)
            return int(re.findall(r"^summary: (\d+)", Path(counts.name).read_text(), re.MULTILINE)[0])

    def per_request(config: Config) -> float:
        return (total(config, keys + COUNTED_REQUESTS) - total(config, keys)) / COUNTED_REQUESTS

    with ThreadPoolExecutor(len(CPUS)) as pool:
        return list(pool.map(per_request, configs))

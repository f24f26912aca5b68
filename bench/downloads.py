"""Rates to download at, and files to download."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from bench.daemon import scratch

# Bytes a second, by how nginx writes them.
RATES = {"100k": 100 << 10, "10m": 10 << 20, "100m": 100 << 20}


@contextmanager
def folder_of_noise(sizes: Mapping[str, int]) -> Iterator[Path]:
    """Files that gzip cannot shrink, by name."""
    block = os.urandom(1 << 20)
    with scratch() as folder:
        for name, size in sizes.items():
            with (folder / name).open("wb") as file:
                file.writelines(block[: size - start] for start in range(0, size, len(block)))
        yield folder

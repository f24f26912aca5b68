"""The rows of the table of every feature. A group of them takes a scale, 1 or 10, and the rounds."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reading:
    label: str
    size: str
    ours: float
    peers: Mapping[str, float] = field(default_factory=dict)
    # The least ratio to the fastest peer, if there is a target.
    floor: float = 0
    more_is_better: bool = False
    # A figure under this is lost in the noise, and counts as this much.
    resolution: float = 0

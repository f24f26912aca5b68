"""Prints the chosen sections as Markdown, and exits 1 if a figure misses its target."""

import argparse
import resource
import sys

from bench.report import describe_machine
from bench.sections import SECTIONS


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/bench", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)}; default all")
    parser.add_argument("--rounds", type=int, default=4, help="how often each timing is repeated")
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in SECTIONS]:
        parser.error(f"no section {unknown[0]!r}; expected {', '.join(SECTIONS)}")
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")

    # Some sections hold 15,000 connections open. nginx inherits the limit.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65_536), most_files))

    print(describe_machine())
    misses = [miss for name in args.sections or SECTIONS for miss in SECTIONS[name](args.rounds).misses]
    print("\n" + ("\n".join(f"- Missed: {miss}" for miss in misses) or "No target was missed."))
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())

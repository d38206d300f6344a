"""How even the shards of a compile are, and a new table of costs: `shards.py PRODUCT LOG`.

LOG is the log of a build from an empty ccache on an idle machine, in the cache's logs/. It ends
with ninja's time for each object. The shards are those that today's recipes/costs.toml gives, and
each is weighed by those times. With --table, the script prints the times in that file's form.
"""

import argparse
import re
import statistics
from collections import defaultdict
from pathlib import Path

from rocforge.builders.ninja import OBJECT, split
from rocforge.catalog.costs import costs_of
from rocforge.catalog.model import Profile

NINJA_LOG = re.compile(r"^(\d+)\t(\d+)\t\d+\t(\S+\.o)\t", re.MULTILINE)
# A file is listed if it takes this share of the whole, which is 2% of one shard in eight.
WORTH_LISTING = 1 / 400


def print_table(heading: str, seconds: dict[str, float]) -> None:
    by_target: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for path, time in seconds.items():
        if found := OBJECT.search(path):
            by_target[re.sub(r"gfx.*", "gfx*", found["target"])][found["source"]].append(time)
    least = sum(seconds.values()) * WORTH_LISTING
    for target, sources in by_target.items():
        slow = {name: times for name, times in sources.items() if sum(times) >= least}
        others = [time for name in sources.keys() - slow for time in sources[name]]
        print(f'\n[{heading}."{target}"]\n"*" = {statistics.fmean(others or [1]):.2g}')
        for name in sorted(slow, key=lambda name: -statistics.fmean(slow[name])):
            print(f'"{name}" = {statistics.fmean(slow[name]):.0f}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("product")
    parser.add_argument("log", type=Path)
    parser.add_argument("--profile", type=Profile, default=Profile.RELEASE)
    parser.add_argument("--table", action="store_true")
    arguments = parser.parse_args()

    entries = NINJA_LOG.findall(arguments.log.read_text(errors="replace"))
    # The joined objects are there too, each with the time of the one command that made them all.
    seconds = {
        path: (int(end) - int(start)) / 1000 for start, end, path in entries if OBJECT.search(path)
    }
    if arguments.table:
        print_table(f"{arguments.product}.{arguments.profile}.objects", seconds)
        return
    costs, whole = costs_of(arguments.product).in_profile(arguments.profile), sum(seconds.values())
    print(f"{len(seconds)} objects take {whole:.0f} s")
    for count in (2, 4, 8, 16):
        shares = split(seconds, costs.objects, count)
        slowest = max(sum(seconds[path] for path in share) for share in shares)
        print(f"{count:2} shards: {slowest:.0f} s at most, {slowest * count / whole:.2f} of even")


if __name__ == "__main__":
    main()

"""Our PyTorch on the CPU, beside conda-forge's build of the nearest version.

    python benchmarks/pytorch_cpu.py CHANNEL [--theirs "pytorch 2.6.* cpu_generic*"] [--rounds 3]

Each goes into an environment of its own, with the same Python and OpenBLAS. They take turns at
pytorch_cpu_work.py, and each one's quickest time for each kind of work counts.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

from rocforge.output import print_table
from rocforge.settings import Settings
from rocforge.system.conda import create_environment

_SHARED = ("python", "libblas", "libopenblas")


def seconds_in(prefix: Path) -> dict[str, float]:
    script = Path(__file__).with_name("pytorch_cpu_work.py")
    return json.loads(subprocess.check_output([prefix / "bin/python", "-I", script]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("channel", type=Path)
    parser.add_argument("--theirs", default="pytorch 2.6.* cpu_generic*", metavar="SPEC")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    settings = Settings.from_environment()
    settings.scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=settings.scratch) as temporary:
        ours, theirs = Path(temporary, "ours"), Path(temporary, "theirs")
        specs, channels = ["pytorch-rocm", "libblas * *openblas"], [options.channel, "conda-forge"]
        installed = create_environment(ours, specs, channels, settings)
        same = [
            f"{r.name.source} =={r.version} {r.build}"
            for r in installed
            if r.name.source in _SHARED
        ]
        installed += create_environment(theirs, [options.theirs, *same], ["conda-forge"], settings)
        print(*(r.file_name for r in installed if r.name.source == "pytorch"), sep=" beside ")
        rounds = [(seconds_in(ours), seconds_in(theirs)) for _ in range(options.rounds)]

    best = {
        work: [min(times[work] for times in side) for side in zip(*rounds, strict=True)]
        for work in rounds[0][0]
    }
    ratios = {work: mine / other for work, (mine, other) in best.items()}
    rows = [
        (work, *(f"{1000 * each:.1f}" for each in best[work]), f"{ratios[work]:.2f}")
        for work in best
    ]
    rows.append(("geometric mean", "", "", f"{statistics.geometric_mean(ratios.values()):.2f}"))
    print_table(("work", "ours, ms", "conda-forge's, ms", "ratio"), rows)


if __name__ == "__main__":
    main()

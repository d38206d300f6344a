"""rocforge-doctor, the command of the doctor's own package."""

import argparse
import json
import sys
from pathlib import Path

from rocforge.catalog.cards import CARDS
from rocforge.doctor import diagnose, existing_folder, named_gpu
from rocforge.doctor.advice import RELEASES_FILE, KnownRelease, KnownReleases
from rocforge.doctor.environment import Environment
from rocforge.doctor.machine import Machine
from rocforge.doctor.printing import print_diagnosis
from rocforge.errors import CheckFailedError, RocforgeError
from rocforge.resolve.identity import DOCTOR_PACKAGE


def main() -> int:
    parser = argparse.ArgumentParser(
        DOCTOR_PACKAGE, description="Find why ROCm fails in this environment, on this machine."
    )
    parser.add_argument("--prefix", metavar="ENV", type=Path, help="another environment")
    parser.add_argument("--arch", metavar="GPU", help="a card or target, in place of those here")
    parser.add_argument("--sysfs", metavar="DIR", type=Path, default="/sys", help="where sysfs is")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    options = parser.parse_args()

    machine = Machine(existing_folder(options.sysfs))
    gpu = None if options.arch is None else named_gpu(options.arch, CARDS)
    if options.prefix:
        environment: Environment | None = Environment.read(existing_folder(options.prefix))
    else:
        environment = Environment.in_use(machine.environment)
    rows = json.loads(Path(__file__).with_name(RELEASES_FILE).read_bytes())
    releases = [KnownRelease(*row) for row in rows]
    # Installed alone, the doctor still knows the channel that it came from.
    source = environment or Environment.read(Path(sys.prefix))
    packages = KnownReleases.beside(source, releases, machine.glibc)
    diagnosis = diagnose(machine, packages, environment, gpu)
    print_diagnosis(diagnosis, CARDS, as_json=options.json)
    return 0 if diagnosis.passed else CheckFailedError.exit_code


if __name__ == "__main__":
    try:
        sys.exit(main())
    except RocforgeError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)

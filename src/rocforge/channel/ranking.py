"""Whether solvers would prefer a new build to the ones that it is meant to replace.

Between builds of one version, only the build number decides what `update --all` installs.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from rocforge.channel.admission import refusal
from rocforge.channel.index import NIGHTLY, Index
from rocforge.channel.records import Record
from rocforge.channel.series import Variant, has_hash, nightly_date
from rocforge.progress import Progress

_Builds = dict[tuple[Variant, str], tuple[int, str]]
"""For each variant and version, the highest build number and the file that has it."""


def require_outranking(index: Index, new: Mapping[str, Record], progress: Progress) -> None:
    """Refuse a rebuild that would not reach its predecessor's users, or a misranked quick build.

    Nightly versions may tie under the nightly label, since two builds of a branch on one day have
    one version and one number. A new environment then gets the later build.
    """
    # Withdrawn builds count too, because people still have them installed.
    earlier, on_offer = _best(index.stored), _best({**index.records, **new})
    first_seen = _best({name: record for name, record in new.items() if name not in index.stored})
    outranked, displacing = [], []
    for (variant, version), (number, name) in first_seen.items():
        # A release build replaces quick builds as well as release builds.
        keys = {(variant, version), (replace(variant, quick=True), version)}
        old_number, old = max((earlier[key] for key in keys & earlier.keys()), default=(-1, ""))
        if number == old_number and index.section.label == NIGHTLY and nightly_date(new[name]):
            progress.note(f"    {name} ties with {old}, so `update --all` may not take it")
        elif number <= old_number:
            outranked.append(f"{name} would not outrank {old}.")
        release = on_offer.get((replace(variant, quick=False), version))
        if variant.quick and release and number >= release[0]:
            displacing.append(f"{name} is a quick build, but would displace {release[1]}.")
    if outranked:
        raise refusal(
            outranked,
            "People who have the published build would never get the new one. Raise `revision` "
            "in the catalog or your rules file and build again (for a product alone, a higher "
            "--build-number will do), or leave it out if it is the older of the two.",
        )
    if displacing:
        raise refusal(displacing, "Publish a new release build first, or in the same command.")


def _best(records: Mapping[str, Record]) -> _Builds:
    builds = defaultdict(list)
    for name, record in records.items():
        if has_hash(record):
            key = Variant.of(record), record["version"]
            builds[key].append((record.get("build_number", 0), name))
    return {key: max(numbered) for key, numbered in builds.items()}

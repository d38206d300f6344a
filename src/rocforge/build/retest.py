"""The smoke test on its own, for a package that was built earlier or elsewhere."""

from collections.abc import Sequence
from pathlib import Path

from rocforge.build.built import Built, channel_of
from rocforge.build.housekeeping import in_use
from rocforge.build.workspace import workspace
from rocforge.check.report import Outcome
from rocforge.check.smoke import smoke_test
from rocforge.check.smoke.room import clean_room
from rocforge.progress import Progress
from rocforge.releases.table import load_table
from rocforge.settings import Settings


def retest(
    package: Path, launcher: Sequence[str], settings: Settings, progress: Progress
) -> list[Outcome]:
    """What the package needs is taken from the packages beside it."""
    built = Built.read(package)
    with in_use(settings), workspace(settings) as place, progress.step(f"Testing {package.name}"):
        room = clean_room(
            [built.spec],
            channel_of(built.path, place.folder / "channel"),
            built.supplier,
            built.system,
            place.folder / "test",
            settings,
            progress,
            launcher,
        )
        subjects = [built.subject] if built.subject.product in load_table().products else []
        return smoke_test(room, subjects, built.subject.targets, progress)

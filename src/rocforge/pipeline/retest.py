"""The smoke test on its own, for a package that was built earlier or elsewhere."""

from collections.abc import Sequence
from pathlib import Path

from rocforge.catalog.loading import load_catalog
from rocforge.pipeline.package_info import PackageInfo, channel_of
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system.housekeeping import in_use
from rocforge.system.workspace import workspace
from rocforge.verify.report import Outcome
from rocforge.verify.smoke import smoke_test
from rocforge.verify.smoke.environment import create_test_environment


def retest(
    package: Path, launcher: Sequence[str], settings: Settings, progress: Progress
) -> list[Outcome]:
    """What the package needs is taken from the packages beside it."""
    built = PackageInfo.read(package)
    with in_use(settings), workspace(settings) as place, progress.step(f"Testing {package.name}"):
        room = create_test_environment(
            [built.spec],
            channel_of(built.path, place.folder / "channel"),
            built.supplier,
            built.system,
            place.folder / "test",
            settings,
            progress,
            launcher,
        )
        subjects = [built.subject] if built.subject.product in load_catalog().products else []
        return smoke_test(room, subjects, built.subject.targets, progress)

"""The commands that check packages."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.catalog.cards import parse_arch
from rocforge.catalog.loading import load_catalog
from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.cli.output import Commands, JsonFlag, print_causes
from rocforge.errors import CheckFailedError, InputError
from rocforge.output import (
    and_more,
    print_findings,
    print_json,
    print_table,
    print_verdict,
    printable,
)
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.verify.audit import Audit
    from rocforge.verify.audit.layers import Layer


_SCREEN_LINES = 40
_MOST_ROWS = 10
_MOST_COLUMNS = 6


def audit_command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Libraries, folders, conda packages or wheels."),
    ],
    arch: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="GPUs that must be served: gfx90a, RX 7900 XTX."),
    ] = None,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Also hash every file and decompress all GPU code.")
    ] = False,
    show_all: Annotated[
        bool, typer.Option("--all", help="List every layer and finding, not each cause once.")
    ] = False,
    json: JsonFlag = False,
) -> None:
    """Check that ROCm binaries will load and which GPUs they serve, without running them."""
    from rocforge.verify.audit import audit

    gpus = () if arch is None else parse_arch(arch, load_catalog().cards, known=None)
    result = audit(paths, gpus, Settings.from_environment().scratch, thorough=thorough)
    if json:
        print_json(_document(result))
    else:
        _print(result, gpus, show_all)
    if not result.passed:
        raise typer.Exit(CheckFailedError.exit_code)


def _document(result: "Audit") -> dict[str, object]:
    return {
        "passed": result.passed,
        "targets": [str(target) for target in result.targets],
        "glibc": ".".join(map(str, result.glibc)) if result.glibc else None,
        "layers": [
            {
                "file": str(layer.path),
                "kind": layer.kind,
                "required": layer.required,
                "targets": [str(target) for target in layer.served],
            }
            for layer in result.layers
        ],
        "findings": [asdict(finding) for finding in result.findings],
        "skipped": list(result.skipped),
    }


def _print(result: "Audit", gpus: tuple[GpuTarget, ...], show_all: bool) -> None:
    rows = []
    if result.layers:
        named = [target for layer in result.layers for target in layer.named]
        # A generic target gets columns for its members only where they end up served.
        known = [GpuTarget(t.processor) for t in (*named, *result.targets) if not t.is_generic]
        columns = [
            [str(gpu), *(_cell(layer, gpu) for layer in result.layers)]
            for gpu in gpus or sorted_targets(known)
        ]
        titles = ["layer", *(printable(_title(layer)) for layer in result.layers)]
        columns = columns if show_all or gpus else _folded(columns, _MOST_COLUMNS)
        heading, *rows = map(list, zip(titles, *columns, strict=True))
        rows = rows if show_all else _cut(_folded(rows, _MOST_ROWS), len(rows))
        print_table(heading, rows)
        print(f"\nServed by every layer: {', '.join(map(str, result.targets)) or 'no GPU'}")
    elif result.passed:
        print("No GPU code.")
    if show_all:
        print_findings(result.findings)
    else:
        # The table's heading, the served GPUs, the verdict and their blank lines take six more.
        print_causes(result.causes, _SCREEN_LINES - len(rows) - len(result.skipped) - 6)
    if result.skipped:
        print("".join(f"\nNot checked: {what}." for what in result.skipped))
    print_verdict(result.findings)


def _folded(lines: list[list[str]], most: int) -> list[list[str]]:
    """Merge the rows, or the columns, that differ only in their titles, if there are too many."""
    if len(lines) <= most:
        return lines
    titles: dict[tuple[str, ...], list[str]] = {}
    for title, *cells in lines:
        titles.setdefault(tuple(cells), []).append(title)
    return [[and_more(names, most=1), *cells] for cells, names in titles.items()]


def _cut(rows: list[list[str]], layers: int) -> list[list[str]]:
    if len(rows) <= _MOST_ROWS:
        return rows
    return [*rows[: _MOST_ROWS - 1], [f"... (--all has all {layers})", *("" for _ in rows[0][1:])]]


def _title(layer: "Layer") -> str:
    return f"{layer.path}{'' if layer.required else ' (optional)'}"


def _cell(layer: "Layer", gpu: GpuTarget) -> str:
    if layer.unreadable:
        return "?"
    for served in layer.served:
        if served.processor == gpu.processor and str(gpu) == gpu.processor:
            return str(served).partition(":")[2] or "yes"
    if layer.serves(gpu):
        return "yes"
    count = layer.parts_serving(gpu)
    if count and layer.kind == "library":
        return f"{count}/{sum(layer.parts.values())}"
    return "part" if count else "-"


def smoke_command(
    package: Annotated[
        Path, typer.Argument(help="A package in its channel, or an installed environment.")
    ],
    launcher: Annotated[
        str, typer.Option(metavar="CMD", help="Runs each program, like 'srun --gpus=1'.")
    ] = "",
    preload: Annotated[
        Path | None,
        typer.Option(metavar="LIBRARY", help="Run the GPU checks on this emulator, with numbers."),
    ] = None,
    env: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A variable that the emulator needs. Repeatable."),
    ] = None,
    mount: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="A folder that the emulator needs. Repeatable."),
    ] = None,
    own_tests: Annotated[
        bool, typer.Option("--own-tests", help="Also run thousands of PyTorch's own tests.")
    ] = False,
    full_sweep: Annotated[
        bool, typer.Option("--full-sweep", help="Try every routine at every size, not a share.")
    ] = False,
    record: Annotated[
        bool, typer.Option("--record", help="Keep a real GPU's verdict in the package's report.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Test a package in a root with no ROCm, or an environment on this machine."""
    from rocforge.pipeline import verification
    from rocforge.verify.smoke import require_passed
    from rocforge.verify.smoke.environment import Emulator, SmokeOptions

    try:
        words = shlex.split(launcher)
    except ValueError as error:
        raise InputError(f"Cannot read --launcher: {error}.", "Check its quotes.") from error
    if (env or mount) and not preload:
        raise InputError("--env and --mount are for an emulator.", "Name one with --preload.")
    if record and preload:
        raise InputError(
            "Only a real GPU's verdict is recorded.", "Leave out --preload or --record."
        )
    if record and package.is_dir():
        raise InputError("An environment has no report to record in.", "Name a package.")
    emulator = Emulator.parse(preload, env or (), mount or ()) if preload else None
    options = SmokeOptions(words, emulator, own_tests, full_sweep)
    settings, progress = Settings.from_environment(), Progress()
    if package.is_dir():
        outcomes = verification.verify_environment(package, options, settings, progress)
        if as_json:
            print_json({"outcomes": list(map(asdict, outcomes))})
        require_passed(outcomes, f"Try `rocforge doctor --prefix {shlex.quote(str(package))}`.")
        return
    if record:
        verification.report_to_record_in(package)
    result = verification.verify_package(package, options, settings, progress)
    if as_json:
        findings = list(map(asdict, result.audit.findings))
        print_json({"outcomes": list(map(asdict, result.outcomes)), "findings": findings})
    if record:
        gpu = verification.record_verdict(package, result)
        progress.note(
            f"==> Recorded the verdict of {gpu}. `rocforge publish` takes it to a channel."
        )
    result.require_passed(package.name, "Do not publish it.")


COMMANDS: Commands = {
    "audit": audit_command,
    "smoke": smoke_command,
}

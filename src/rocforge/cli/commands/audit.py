"""rocforge audit"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rocforge.catalog.cards import parse_arch
from rocforge.catalog.targets import GpuTarget, sorted_targets
from rocforge.cli.findings import print_findings, printable
from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import CheckFailedError
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.verify.audit import Audit
    from rocforge.verify.audit.layers import Layer


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="Libraries, folders, conda packages or wheels."),
    ],
    arch: Annotated[
        str | None, typer.Option(metavar="LIST", help="GPUs that must be served.")
    ] = None,
    json: JsonFlag = False,
) -> None:
    """Check that ROCm binaries will load and which GPUs they serve, without running them."""
    from rocforge.verify.audit import audit

    gpus = () if arch is None else parse_arch(arch, known=None)
    result = audit(paths, gpus, Settings.from_environment().scratch)
    if json:
        print_json(_document(result))
    else:
        _print(result, gpus)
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
    }


def _print(result: "Audit", gpus: tuple[GpuTarget, ...]) -> None:
    if result.layers:
        named = [target for layer in result.layers for target in layer.named]
        # A generic target gets columns for its members only where they end up served.
        known = [GpuTarget(t.processor) for t in (*named, *result.targets) if not t.is_generic]
        columns = gpus or sorted_targets(known)
        rows = [
            [printable(_title(layer)), *(_cell(layer, gpu) for gpu in columns)]
            for layer in result.layers
        ]
        print_table(["layer", *map(str, columns)], rows)
        print(f"\nServed by every layer: {', '.join(map(str, result.targets)) or 'no GPU'}")
    elif all(finding.check != "elf" for finding in result.findings):
        print("No GPU code.")
    print_findings(result.findings)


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

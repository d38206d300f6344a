"""The commands that read a channel: its offers, its log, whether it is whole, and a mirror."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocforge.cli.output import Commands, JsonFlag
from rocforge.errors import CheckFailedError, InputError
from rocforge.output import (
    print_findings,
    print_json,
    print_table,
    print_verdict,
    printable,
    utc_time,
)
from rocforge.progress import Progress
from rocforge.settings import Settings

if TYPE_CHECKING:
    from rocforge.channel.index import Index
    from rocforge.channel.offers import Offer
    from rocforge.channel.stores import Store

Channel = Annotated[
    str, typer.Argument(metavar="CHANNEL", help="A folder, s3://BUCKET/PREFIX or an http(s) URL.")
]

_MOST_FINDINGS_SHOWN = 20


def list_command(
    channel: Channel,
    package: Annotated[
        str | None,
        typer.Argument(
            metavar="[PACKAGE]",
            help="A file name or NAME[=VERSION[=BUILD]]: list its files, and show its origin.",
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a channel offers, or where one of its packages came from."""
    from rocforge.channel.offers import survey
    from rocforge.channel.solver import Solver
    from rocforge.channel.stores import open_store, read_with_summaries, require_sections

    settings = Settings.from_environment()
    store = open_store(channel, settings)
    sections = [each for each in require_sections(store) if store.named in (None, each)]
    indexes = [read_with_summaries(store, section) for section in sections]
    if package is not None:
        _list_files(store, indexes, package, settings, as_json)
        return
    offers = [offer for index in indexes for offer in survey(index, Solver(settings)).offers]
    if as_json:
        print_json({"offers": [_describe_offer(offer, store) for offer in offers]})
        return
    if offers:
        _print_offers(offers)
    count = sum(len(index.records) for index in indexes)
    print(f"Packages on offer: {count:,}. To list them all, add '*' to this command.")


def _print_offers(offers: Sequence["Offer"]) -> None:
    gpus = defaultdict(list)
    for offer in offers:
        *specs, last = offer.specs
        install = " ".join([*specs, "rocm-GPU"]) if specs else last
        version = offer.record["version"] + (" (quick)" if offer.is_quick else "")
        row = str(offer.section), offer.product, version, offer.wish.rocm.release, install
        gpus[row].append(offer.wish.gpu)
    print_table(
        ["section", "product", "version", "ROCm", "install", "GPUs"],
        ([*map(printable, row), printable(" ".join(each))] for row, each in gpus.items()),
    )
    print()


def _describe_offer(offer: "Offer", store: "Store") -> dict[str, object]:
    return {
        "address": store.address(offer.section),
        "label": offer.section.label,
        "product": offer.product,
        "version": offer.record["version"],
        "rocm": offer.wish.rocm.release,
        "gpu": offer.wish.gpu,
        "profile": "quick" if offer.is_quick else "release",
        "specs": offer.specs,
        "files": sorted(offer.packages),
        "size": offer.size,
        "installed_size": offer.installed_size,
        "verdict": offer.verdict and asdict(offer.verdict),
    }


def _list_files(
    store: "Store", indexes: Sequence["Index"], spec: str, settings: Settings, as_json: bool
) -> None:
    from rocforge.channel.series import matching, preference

    found = [(i, name) for i in indexes for name in sorted(matching(i.stored, spec, None))]
    if not found:
        raise InputError(
            f"The channel has no package {spec[:200]!r}.", "Leave it out to see what there is."
        )
    files = [
        {
            "section": str(index.section),
            "file": name,
            "state": index.withdrawn[name].cause if name in index.withdrawn else "offered",
            "reason": index.withdrawn[name].reason if name in index.withdrawn else "",
            "size": index.stored[name].get("size", 0),
        }
        for index, name in found
    ]

    def rank(entry: tuple["Index", str]) -> tuple[bool, object]:
        index, name = entry
        return name in index.records, preference(index.stored[name])

    origin = None
    if len({index.stored[name]["name"] for index, name in found}) == 1:
        origin = _origin(store, *max(found, key=rank), settings)
    if as_json:
        print_json({"files": files, "origin": origin})
        return
    print_table(
        ["section", "file", "MB", "state"],
        ([f["section"], f["file"], f"{f['size'] / 1e6:,.1f}", printable(_state(f))] for f in files),
    )
    if origin:
        print(f"\nThe origin of {origin.pop('file')}:")
        for name, value in _flattened(origin):
            print(printable(f"  {name}: {value}"))


def _state(file: Mapping[str, Any]) -> str:
    return ": ".join(filter(None, (file["state"], file["reason"])))


def _origin(store: "Store", index: "Index", name: str, settings: Settings) -> dict[str, Any]:
    """Read a package's provenance, and from its report, the rocforge that built it."""
    from rocforge.channel.records import read_provenance
    from rocforge.files import scratch_folder
    from rocforge.verify.report import read_report

    with scratch_folder(settings.scratch) as folder:
        package = store.download(index, name, folder)
        provenance, report = read_provenance(package), read_report(package)
    # Before rocforge 0.3 the version was in the package, and the commit was recorded nowhere.
    made_by = {"version": provenance.get("rocforge"), "commit": None}
    if report and report.made_by:
        made_by = {"version": report.made_by.rocforge, "commit": report.made_by.commit}
    keys = "rocm", "supplier", "from", "profile", "source", "patches", "supplied", "compiler"
    return {"file": name, "rocforge": made_by, **{key: provenance.get(key) for key in keys}}


def _flattened(value: object, name: str = "") -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flattened(item, f"{name} {key}".strip())
    elif isinstance(value, list):
        for item in value:
            yield from _flattened(item, name)
    elif value is not None:
        yield name, value


def log_command(channel: Channel, as_json: JsonFlag = False) -> None:
    """Show every change to a channel, oldest first."""
    import msgspec

    from rocforge.channel.stores import open_store, read_log, require_sections

    store = open_store(channel)
    indexes = [store.read(section) for section in require_sections(store)]
    events = [
        msgspec.structs.asdict(event) | {"time": _utc(event.time)}
        for event in read_log(store, indexes).events
        if not store.named or event.section in (None, str(store.named))
    ]
    if as_json:
        print_json({"events": events})
        return
    for event in events:
        heading = event["time"] or "before the log", event["command"], event["section"]
        print(printable("  ".join(filter(None, (*heading, event["reason"])))))
        for change, names in event.items():
            if isinstance(names, tuple):
                for name in names:
                    print(printable(f"  {change.replace('_', ' '):8}  {name}"))


def _utc(seconds: int | None) -> str | None:
    if seconds is None:
        return None
    return utc_time(datetime.fromtimestamp(seconds, UTC))


def verify_command(
    channel: Channel,
    no_hash: Annotated[
        bool, typer.Option("--no-hash", help="Compare each file's size, and do not read it.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Check that a channel is whole, and that each product installs for each GPU."""
    from rocforge.channel.solver import Solver
    from rocforge.channel.stores import open_store
    from rocforge.channel.stores.indexed import IndexedStore
    from rocforge.channel.verification import verify

    settings, progress = Settings.from_environment(), Progress()
    store = open_store(channel, settings, progress)
    if not isinstance(store, IndexedStore):
        raise InputError(
            "Anaconda keeps a channel's files and index itself, so rocforge cannot verify them.",
            "Copy the channel with `rocforge mirror`, which checks each file, and verify the copy.",
        )
    result = verify(store, Solver(settings), progress, hashes=not no_hash)
    if as_json:
        print_json({"passed": result.passed, "hashed": not no_hash, **asdict(result)})
    else:
        how = "by size" if no_hash else "by size and hash"
        print(f"Files compared {how}: {result.files:,}. Installs solved: {result.solved:,}.")
        print_findings(result.findings[:_MOST_FINDINGS_SHOWN])
        if hidden := len(result.findings[_MOST_FINDINGS_SHOWN:]):
            print(f"\nFindings not shown: {hidden:,}. --json lists them all.")
        print_verdict(result.findings)
    if not result.passed:
        raise typer.Exit(CheckFailedError.exit_code)


def mirror_command(
    channel: Channel,
    to: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder, or an earlier mirror.")],
    specs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SPEC...]", help="What must install, as for conda. By default, everything."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Copy a channel with what it needs from conda-forge, to install from with no network."""
    import shlex

    from rocforge.channel.mirror import Mirror
    from rocforge.channel.stores import open_store

    settings, progress = Settings.from_environment(), Progress()
    mirror = Mirror(open_store(channel, settings, progress), to, settings, progress)
    changes = mirror.update(specs or ())
    addresses = [mirror.store.address(section) for section in changes.sections]
    if as_json:
        copied = sorted(changes.copied)
        print_json({"addresses": addresses, "copied": copied, "withdrawn": changes.withdrawn})
        return
    size = sum(changes.copied.values()) / 1e6
    print(f"Copied: {len(changes.copied)} ({size:,.0f} MB). Withdrawn: {len(changes.withdrawn)}.")
    for address in addresses:
        print(f"conda install --override-channels -c {shlex.quote(address)} ...")


COMMANDS: Commands = {
    "list": list_command,
    "log": log_command,
    "verify": verify_command,
    "mirror": mirror_command,
}

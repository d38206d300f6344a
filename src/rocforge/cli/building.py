"""The commands of a release engineer, from choosing a release to building it."""

import re
import sys
import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rocforge.address import Address
from rocforge.cli.options import (
    Arch,
    Channel,
    From,
    Glibc,
    Label,
    ProfileName,
    Pythons,
    SupplierName,
    Versions,
    takes_graph,
    takes_graphs,
)
from rocforge.cli.output import Commands, JsonFlag
from rocforge.errors import InputError, MachineError
from rocforge.output import print_json, print_table
from rocforge.ownership import require_folder
from rocforge.progress import Progress, duration
from rocforge.resolve.identity import selector_package
from rocforge.settings import Settings, parse_size

if TYPE_CHECKING:
    from rocforge.builders.ninja import Shard
    from rocforge.resolve.graph import Graph

_MOST_SHARDS = 256  # GitHub's limit for the jobs of one matrix
_DURATION = re.compile(r"(?:(\d{1,4})h)?(?:(\d{1,6})m(?:in)?)?(?:(\d{1,8})s)?", re.ASCII)

Shards = Annotated[
    int,
    typer.Option(
        metavar="N", min=1, max=_MOST_SHARDS, help="Split each long compile into this many jobs."
    ),
]


def versions_command(as_json: JsonFlag = False) -> None:
    """List the ROCm releases, and how far each has been tried."""
    from rocforge.catalog.loading import load_catalog
    from rocforge.catalog.support import support, support_rows

    if as_json:
        print_json(support(load_catalog()))
    else:
        header, *rows = support_rows(load_catalog())
        print_table([title.upper() for title in header], rows)


def detect_command(json: JsonFlag = False) -> None:
    """Show the ROCm installed on this machine; if there are several, the preferred one first."""
    from rocforge.suppliers.detect import find_installations, misleading_variables

    for name, folder in misleading_variables().items():
        print(f"warning: {name} is {folder}, which holds no ROCm.", file=sys.stderr)
    found = find_installations()
    if not found:
        if json:
            print_json({"root": None, "version": None})
        raise MachineError(
            "No ROCm was found through ROCM_PATH, ROCM_HOME or hipcc, nor in /opt or /usr.",
            "Set ROCM_PATH to one. To build, none is needed: see `rocforge versions`.",
        )
    if json:
        print_json({"root": str(found[0].root), "version": str(found[0].version)})
    else:
        print_table(["VERSION", "ROOT"], ([str(one.version), str(one.root)] for one in found))


@takes_graph(fetches=False)
def plan_command(
    graph: "Graph",
    rules: Annotated[
        bool, typer.Option("--rules", help="List the rules that apply, and why.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Show the packages and sources of a build, and what it will cost."""
    plan = _summary(graph)
    if as_json:
        print_json(plan)
        return

    print("{what} for ROCm {rocm} on {os}, from {supplier}".format_map(plan))
    if graph.supplier_reason:
        print(f"Supplier: {plan['supplier']}, instead of the default. {graph.supplier_reason}")
    print(f"Targets:  {' '.join(plan['targets'])}")
    for gpu, code in plan["runs_as"].items():
        print(f"          {gpu} runs {code}'s code; install it with {selector_package(gpu)}")
    if plan["python"]:
        print(f"Python:   {' '.join(plan['python'])}")
    print(f"Packages: {' '.join(plan['packages'])}")
    for name, source in plan["sources"].items():
        print(f"Source:   {name} {source['version']}, {source['location']}")
        if source["sha256"]:
            print(f"          sha256 {source['sha256']}")
        for patch in (*source["own_patches"], *source["patches"]):
            print(f"          patch {patch}")
    print(f"glibc:    {plan['glibc']} or newer")
    _print_cost(plan["cost"])
    if rules:
        print()
        rows = [(rule["name"], rule["condition"], rule["reason"]) for rule in plan["rules"]]
        print_table(("RULE", "WHEN", "WHY"), rows)
    else:
        print(f"Rules:    {len(plan['rules'])} apply, which --rules lists")


def _print_cost(cost: dict[str, Any]) -> None:
    disk = f"about {cost['disk_bytes'] / 1e9:.0f} GB"
    if cost["download_bytes"] is None:
        print("Download: not known until the supplier's repository is asked")
        print(f"Disk:     {disk}, and the supplier's ROCm")
    else:
        print(f"Download: about {cost['download_bytes'] / 1e6:,.0f} MB")
        print(f"Disk:     {disk}")
    print(f"CPU time: about {duration(cost['cpu_seconds'])}, or less if ccache has objects")
    print(f"Cached:   {', '.join(cost['cached']) or 'nothing'}")
    for line in cost["never_built"] or ["this combination has been built before"]:
        print(f"Tried:    {line}")


def _summary(graph: "Graph") -> dict[str, Any]:
    from rocforge.pipeline.cost import estimate, never_built

    root, stack = graph.root, graph.stack
    cost = asdict(estimate(graph, Settings.from_environment()))
    untried = never_built(graph)
    rules = {rule.name: rule for node in graph for rule in node.rules}
    return {
        "what": root.name,
        "rocm": str(stack.rocm),
        "supplier": stack.supplier,
        "supplier_reason": graph.supplier_reason or None,
        "os": stack.system.name,
        "from": root.origin,
        "profile": root.profile,
        "cxx_abi": root.cxx_abi,
        "targets": [str(target) for target in stack.targets],
        "runs_as": {gpu.processor: str(code) for gpu, code in graph.borrowed.items()},
        "python": root.pythons,
        "glibc": stack.expected_glibc,
        "packages": [node.package for node in graph],
        "sources": {
            node.name: {
                "version": node.version,
                "location": str(node.source),
                "sha256": node.source.sha256,
                "own_patches": [patch.name for patch in node.source.patches],
                "patches": [str(patch) for patch in node.patches],
            }
            for node in graph
            if node.source
        },
        "rules": [
            {"name": rule.name, "condition": rule.condition, "reason": rule.reason}
            for rule in rules.values()
        ],
        "cost": cost | {"has_been_built": not untried, "never_built": untried},
    }


@takes_graph()
def render_command(
    graph: "Graph",
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")],
) -> None:
    """Write ordinary conda recipes, one folder each, and list them in build order."""
    from rocforge.pipeline.render import render_standalone
    from rocforge.recipe.recipe import write_recipes
    from rocforge.sources.obtain import with_addressable_sources

    require_folder(output)
    graph = with_addressable_sources(graph, Settings.from_environment(), Progress())
    for folder in write_recipes(render_standalone(graph), output):
        print(folder)


@takes_graphs
def build_command(
    graphs: "list[Graph]",
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="The channel to add them to.")
    ] = Path("output"),
    builder: Annotated[
        str, typer.Option(metavar="NAME", help="conda-build or boa.")
    ] = "conda-build",
    jobs: Annotated[
        int | None,
        typer.Option(
            "-j", "--jobs", metavar="N", envvar="MAX_JOBS", help="Compilers or tests at once."
        ),
    ] = None,
    channel: Channel = None,
    label: Label = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="K/N", help="Only compile this share of the objects, into the cache."),
    ] = None,
    stop_after: Annotated[
        str | None, typer.Option(metavar="TIME", help="Like 5h30m. Stop then, with exit code 75.")
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Build on a Dask cluster, publishing to --channel."),
    ] = None,
    shards: Shards = 1,
    publish_option: Annotated[
        list[str] | None,
        typer.Option(metavar="OPTION", help="For the cluster's `publish`, like --allow-quick."),
    ] = None,
    full_sweep: Annotated[
        bool, typer.Option("--full-sweep", help="Test every routine at every size, not a share.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Render, build, audit and smoke-test packages, and add them to a channel."""
    import loky

    from rocforge.builders.conda_build import BUILDERS
    from rocforge.builders.object_cache import open_object_store
    from rocforge.catalog.model import choose
    from rocforge.channel.index import STABLE
    from rocforge.channel.stores import label_for, open_store
    from rocforge.pipeline.cluster import Delivery, run_on_cluster
    from rocforge.pipeline.cost import announce
    from rocforge.pipeline.coverage import covering_all
    from rocforge.pipeline.matrix import jobs_for, with_shards
    from rocforge.pipeline.packaging import Published
    from rocforge.pipeline.run import Job, build, compile_shard, time_limit

    if jobs is not None and jobs < 1:
        raise InputError(f"{jobs} is not a number of jobs.", "Choose 1 or more.")
    if scheduler is None and (shards > 1 or publish_option):
        raise InputError(
            "--shards and --publish-option are for a cluster.",
            "Add --scheduler, or use --shard K/N for one share of the objects.",
        )
    if scheduler is not None and shard is not None:
        raise InputError("A cluster runs every shard.", "Write --shards N in place of --shard.")
    share = None if shard is None else _parse_shard(shard)
    seconds = None if stop_after is None else _parse_duration(stop_after)
    builder = choose(builder, BUILDERS, "builder")
    output, settings, progress = output.resolve(), Settings.from_environment(), Progress()
    store = None if channel is None else open_store(channel, settings, progress)
    label = label_for(store, label) or STABLE
    if settings.object_cache:
        open_object_store(settings.object_cache, progress)  # to refuse a mistyped address now
    product = graphs[-1].root.name
    graphs = covering_all(graphs, output, store, label, progress)

    if scheduler is not None:
        for graph in graphs:
            announce(graph, progress)
        address = channel if channel and ":/" in channel else str(Path(channel or output).resolve())
        options = [f"--builder={builder}", *([f"--jobs={jobs}"] if jobs else [])]
        if full_sweep:
            options.append("--full-sweep")
        deadline = seconds and time.time() + seconds
        delivery = Delivery(Address(address), label, options, publish_option or (), deadline)
        with time_limit(seconds):
            matrix = with_shards(jobs_for(graphs), shards)
            run_on_cluster(matrix, Address(scheduler), delivery, progress)
        if as_json:
            print_json({"channel": delivery.channel.public})
        return

    # A container sees every core of its host. loky counts only those that its quota pays for.
    jobs = jobs or loky.cpu_count()
    packages: list[Path] = []
    with time_limit(seconds):
        for graph in graphs:
            published = Published.read(store, graph.stack.rocm, label) if store else None
            job = Job(graph, output, BUILDERS[builder], jobs, published, full_sweep)
            if not share:
                packages += build(job, settings, progress)
            elif graph.root.name == product:
                compile_shard(job, share, settings, progress)
    if not share:
        _show(list(dict.fromkeys(packages)), output, graphs[-1], as_json)
    elif as_json:
        print_json({"shard": str(share), "packages": []})


def _parse_shard(text: str) -> "Shard":
    from rocforge.builders.ninja import Shard

    numbers = re.fullmatch(r"\s*(\d{1,3})\s*/\s*(\d{1,3})\s*", text, re.ASCII)
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]) <= _MOST_SHARDS:
        raise InputError(
            f"{text[:40]!r} is not a shard.",
            f"Write K/N like 3/8, with K from 1 to N, and N at most {_MOST_SHARDS}.",
        )
    return Shard(int(numbers[1]), int(numbers[2]))


def _parse_duration(text: str) -> int:
    if parts := _DURATION.fullmatch(text.replace(" ", "").lower()):
        hours, minutes, seconds = (int(part or 0) for part in parts.groups())
        if total := 3600 * hours + 60 * minutes + seconds:
            return total
    raise InputError(f"{text[:40]!r} is not a time.", "Write --stop-after like 5h30m, 90m or 45s.")


def _show(packages: list[Path], output: Path, graph: "Graph", as_json: bool) -> None:
    if as_json:
        print_json({"channel": str(output), "packages": [str(path) for path in packages]})
        return
    print_table(
        ("PACKAGE", "     MB"), [(p.name, f"{p.stat().st_size / 1e6:7.1f}") for p in packages]
    )
    wanted = graph.root.to_install
    if graph.borrowed and len(graph.request.targets) == 1:
        wanted += f" {selector_package(graph.request.targets[0].processor)}"
    print(f"\nInstall with: conda install -c {output.as_uri()} -c conda-forge {wanted}")


def matrix_command(
    what: Annotated[
        list[str] | None, typer.Argument(metavar="[WHAT]...", help="By default, everything.")
    ] = None,
    recipe: Annotated[
        list[str] | None,
        typer.Option(metavar="FOLDER", help="A conda recipe of your own; may be repeated."),
    ] = None,
    rocm: Annotated[str, typer.Option(metavar="LIST", help="ROCm releases, or all.")] = "all",
    arch: Arch = None,
    supplier: SupplierName = None,
    origin: From = None,
    profile: ProfileName = "release",
    python: Pythons = None,
    versions: Versions = None,
    glibc: Glibc = None,
    channel: Channel = None,
    label: Label = None,
    new_channel: Annotated[
        bool, typer.Option("--new-channel", help="The channel need not exist yet.")
    ] = False,
    shards: Shards = 1,
    as_json: JsonFlag = False,
) -> None:
    """List build jobs in dependency order, leaving out what a channel already has."""
    from rocforge.catalog.loading import load_catalog
    from rocforge.channel.index import STABLE
    from rocforge.channel.stores import label_for, open_store, require_sections
    from rocforge.cli.request import graph_for, releases_in
    from rocforge.pipeline.coverage import covering_all
    from rocforge.pipeline.matrix import jobs_for, stages_of, still_to_do, with_shards

    catalog = load_catalog()
    named = [(catalog.product(name).name, None) for name in what or ()]
    wanted = [*named, *((None, folder) for folder in recipe or ())]
    resolve = partial(
        graph_for,
        arch=arch,
        supplier=supplier,
        origin=origin,
        profile=profile,
        python=python,
        versions=versions,
        glibc=glibc,
    )
    graphs, refusals = [], {}
    for release in releases_in(rocm):
        for name, folder in wanted or [(name, None) for name in catalog.products]:
            try:
                graphs.append(resolve(name, release, recipe=folder))
            except InputError as error:
                # Asking for everything means everything that can be built.
                if wanted and rocm.strip().lower() != "all":
                    raise
                refusals[f"{name or folder} for ROCm {release}"] = error
    if not graphs:
        raise next(iter(refusals.values()))
    for job, refusal in refusals.items():
        Progress().note(f"Left out {job}. {refusal.cause}")

    if channel is None:
        jobs = jobs_for(graphs)
    else:
        store, progress = open_store(channel), Progress()
        label = label_for(store, label) or STABLE
        if not new_channel:
            require_sections(store, "Check the address, or pass --new-channel if it is right.")
        graphs = covering_all(graphs, None, store, label, progress)
        jobs = still_to_do(jobs_for(graphs), store, label, progress)
    jobs = with_shards(jobs, shards)
    stages = stages_of(jobs)
    entries: list[dict[str, Any]] = [
        job.to_json() | {"stage": stages[job.id], "arguments": job.arguments()} for job in jobs
    ]
    if as_json:
        print_json({"include": entries})
    else:
        rows = [(e["id"], e["supplier"], e["arch"], " ".join(e["needs"])) for e in entries]
        print_table(("JOB", "SUPPLIER", "TARGETS", "NEEDS"), rows)


# The feedstock compiles against the /opt/rocm of an image, which is AMD's ROCm.
@takes_graph(supplier="amd")
def feedstock_command(
    graph: "Graph",
    output: Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="Where to write.")],
    channel: Annotated[
        str | None, typer.Option(metavar="URL", help="The channel that has the ROCm packages.")
    ] = None,
    image: Annotated[
        str | None, typer.Option(metavar="NAME", help="A Docker image with conda and this ROCm.")
    ] = None,
    maintainer: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="On GitHub; may be repeated.")
    ] = None,
    upload_to: Annotated[
        str | None, typer.Option(metavar="OWNER[/label/NAME]", help="On Anaconda; else no uploads.")
    ] = None,
) -> None:
    """Write a feedstock for conda-smithy."""
    from rocforge.pipeline.render import write_feedstock
    from rocforge.sources.obtain import downloads_for_others

    if graph.root.recipe:
        raise InputError("A feedstock is written for a product.", "Use `render` with --recipe.")
    downloads = downloads_for_others(graph.root, Settings.from_environment(), Progress())
    write_feedstock(graph.root, downloads, output, channel, image, maintainer or (), upload_to)
    print(f"Wrote {output}. Next, run `conda smithy rerender` in it.")


def lock_command(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[LOCK]...",
            help="A Debian suite such as sid, or keyrings, sources or tools.  [default: all]",
        ),
    ] = None,
    keep_versions: Annotated[
        bool, typer.Option("--keep-versions", help="Only add the packages that a lock lacks.")
    ] = False,
) -> None:
    """Lock today's Debian packages and conda tools."""
    from rocforge.catalog.loading import load_catalog
    from rocforge.catalog.model import choose
    from rocforge.pipeline.locks import Locker
    from rocforge.system import cache

    settings = Settings.from_environment()
    locks = Locker(load_catalog(), settings, Progress(), keep_versions).locks
    chosen = dict.fromkeys(choose(name, locks, "lock") for name in names or locks)
    with cache.in_use(settings):
        for name in chosen:
            update = locks[name]()
            revision = "" if update.revision is None else f", revision {update.revision}"
            print(f"{update.file}: {'updated' if update.changes else 'unchanged'}{revision}")
            for entry, (before, after) in update.changes.items():
                print(f"  {entry}: {before or 'none'} -> {after or 'none'}")


def cache_command(
    clear: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="Delete one kind of thing, or all; may be repeated."),
    ] = None,
    trim_objects: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Trim ROCFORGE_OBJECT_CACHE to this size, like 20G."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what the cache holds, or clear it."""
    from rocforge.catalog.model import choose
    from rocforge.system import cache
    from rocforge.system.cache import KINDS

    settings = Settings.from_environment()
    if trim_objects is not None:
        _trim_objects(trim_objects, settings, as_json)
        return
    if kinds := [choose(kind, ["all", *KINDS], "kind") for kind in clear or ()]:
        cache.clear(settings, KINDS if "all" in kinds else kinds)
    sizes = cache.usage(settings)
    if as_json:
        print_json({"path": str(settings.cache), "limit": settings.cache_limit, "bytes": sizes})
        return
    rows = [(kind, f"{size / 1e9:6.2f}", KINDS[kind]) for kind, size in sizes.items()]
    print_table(("KIND", "    GB", "WHAT"), rows)
    total, limit = sum(sizes.values()) / 1e9, settings.cache_limit / 1e9
    print(f"\n{total:.1f} GB of at most {limit:.1f} GB, in {settings.cache}")


def _trim_objects(size: str, settings: Settings, as_json: bool) -> None:
    from rocforge.builders.object_cache import trim_objects

    if not settings.object_cache or settings.object_cache_is_read_only:
        raise InputError(
            "There is no object cache that may be changed.",
            "Set ROCFORGE_OBJECT_CACHE, and unset ROCFORGE_OBJECT_CACHE_READ_ONLY.",
        )
    limit = parse_size(size, "--trim-objects")
    deleted, kept = trim_objects(settings.object_cache, limit, Progress())
    if as_json:
        print_json({"deleted": deleted, "kept": kept})
    else:
        print(f"Deleted {deleted / 1e9:.2f} GB of objects, and kept {kept / 1e9:.2f} GB.")


COMMANDS: Commands = {
    "versions": versions_command,
    "detect": detect_command,
    "plan": plan_command,
    "render": render_command,
    "build": build_command,
    "matrix": matrix_command,
    "feedstock": feedstock_command,
    "lock": lock_command,
    "cache": cache_command,
}

"""Finishing a builder's package as a reproducible archive, and cutting one GPU's from it."""

import json
import os
import tarfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import zstandard

from rocforge.builders.traces import listed_files, measure, remove_traces
from rocforge.elf.glibc import minimum_versions, with_minimum_versions
from rocforge.elf.kernel_data import copy_kernel_data
from rocforge.elf.linkage import read_elf
from rocforge.elf.prune import Prune
from rocforge.elf.rewrite import rewrite
from rocforge.files import replacing, write_json
from rocforge.ownership import MANIFEST
from rocforge.recipe.recipe import INPUTS_KEY, Recipe, write_recipes
from rocforge.repack.assemble import host_binaries
from rocforge.repack.bom import BOM, read_licence
from rocforge.resolve.identity import (
    GPU_MUTEX,
    BuildString,
    any_set_spec,
    further_gpus,
    gpu_mutex_spec,
)
from rocforge.system.archives import unpack
from rocforge.system.cache import remove_tree

# 2000-01-01: zip files cannot say 1970.
_EPOCH = 946684800
# GPU code repeats itself over tens of megabytes, so a long window gains more than a high level.
# 2**27 is the longest that every zstd reader accepts.
_LEVEL, _WINDOW_LOG = 9, 27
# The rest of about.json describes the build machine, down to its channels' tokens.
_ABOUT = ("home", "license", "license_file", "summary")


def normalize_archive(package: Path, recipe: Recipe, destination: Path, threads: int = 1) -> None:
    """Write the package that a builder made of `recipe`, with measured floors and provenance."""
    tree = package.with_suffix("")
    unpack(package, tree, faithfully=True)
    # One GPU's package takes the same steps as a cut, so that both ways give the same file.
    if _is_compiled_for_one_gpu(recipe):
        _prune(tree, recipe)
    _write_archive(tree, recipe, destination, threads)


def wide_recipe_of(recipe: Recipe, recipes: Iterable[Recipe]) -> Recipe | None:
    """The recipe from whose package that of `recipe` can be cut, with no compiler or linker."""
    if not (recipe.node and _is_compiled_for_one_gpu(recipe)):
        return None
    for wide in recipes:
        is_wider = wide.targets == recipe.node.stack.targets and wide.targets != recipe.targets
        # The hash leaves the GPUs out, so it differs only if more than GPU code depends on them.
        if is_wider and _any_set(wide) == _any_set(recipe):
            return wide
    return None


def cut_archive(
    wide: Path, recipe: Recipe, destination: Path, tree: Path, threads: int = 1
) -> None:
    """Write the package of `recipe` from the one for more GPUs, which is unpacked as `tree`."""
    unpack(wide, tree, faithfully=True)
    _prune(tree, recipe)
    index = json.loads((tree / "info/index.json").read_bytes())
    others = [spec for spec in index["depends"] if spec.split()[0] != GPU_MUTEX]
    build = BuildString.parse(recipe.build)
    assert build, recipe.build
    index["depends"] = [*others, gpu_mutex_spec(recipe.targets or ())]
    index |= {"build": recipe.build, "build_number": build.number}
    write_json(tree / "info/index.json", index)
    _write_archive(tree, recipe, destination, threads)


def _is_compiled_for_one_gpu(recipe: Recipe) -> bool:
    node, targets = recipe.node, recipe.targets
    return bool(node and node.source and node.stack.prune and targets and not further_gpus(targets))


def _any_set(recipe: Recipe) -> str | None:
    return any_set_spec(recipe.name, recipe.version, recipe.build) if recipe.node else None


def _prune(tree: Path, recipe: Recipe) -> None:
    """Keep the code and the kernel files of the recipe's GPU, and mend conda's lists of files."""
    gpus, folders = recipe.targets or (), recipe.node.component.data if recipe.node else ()
    for folder in filter(Path.is_dir, (tree / name for name in folders)):
        whole = folder.rename(folder.with_name(f"{folder.name}.whole"))
        copy_kernel_data(whole, folder, gpus, os.link)
        remove_tree(whole)
    for binary in host_binaries(_payload(tree)):
        rewrite(binary, [Prune(gpus)])

    with listed_files(tree) as entries:
        entries[:] = [entry for entry in entries if os.path.lexists(tree / entry["_path"])]
        for entry in entries:
            measure(tree, entry)


def _write_archive(tree: Path, recipe: Recipe, destination: Path, threads: int) -> None:
    remove_traces(tree)
    info, payload = tree / "info", _payload(tree)
    _rewrite_info(info, recipe, minimum_versions(map(read_elf, host_binaries(payload))))

    with replacing(destination) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(_member("metadata.json"), '{"conda_pkg_format_version": 2}')
        for part, files in (("pkg", payload), ("info", _files(info))):
            large = sum(path.lstat().st_size for path in files) > 2**30
            member = _member(f"{part}-{recipe.stem}.tar.zst")
            with archive.open(member, "w", force_zip64=large) as stream:
                _write_tar(stream, tree, files, threads)
    remove_tree(tree)


def _rewrite_info(info: Path, recipe: Recipe, measured: dict[str, str]) -> None:
    """Nothing may say where or when this was built: a channel takes one file for each name."""
    index = json.loads((info / "index.json").read_bytes())
    index["depends"] = with_minimum_versions(index.get("depends", ()), measured)
    index.pop("timestamp", None)
    licences = info.parent / "share/licenses" / recipe.name
    licence = {"license": read_licence(licences)} if (licences / BOM).is_file() else {}
    index |= licence
    if recipe.node and recipe.node.inputs:
        index[INPUTS_KEY] = recipe.node.inputs
    write_json(info / "index.json", index)

    about = json.loads((info / "about.json").read_bytes())
    about = {key: about[key] for key in _ABOUT if key in about} | licence
    write_json(info / "about.json", about | {"extra": {"rocforge": recipe.provenance}})

    for name in ("git", "hash_input.json"):
        (info / name).unlink(missing_ok=True)
    remove_tree(info / "recipe")
    if recipe.node or licence:  # its SOURCES.md refers to the recipe
        (folder,) = write_recipes([recipe.without_local_paths("recipe")], info)
        (folder / MANIFEST).unlink()


def _files(folder: Path) -> list[Path]:
    paths = (Path(top, name) for top, folders, files in os.walk(folder) for name in folders + files)
    return sorted(path for path in paths if path.is_symlink() or not path.is_dir())


def _payload(tree: Path) -> list[Path]:
    return [path for path in _files(tree) if not path.is_relative_to(tree / "info")]


def _member(name: str) -> zipfile.ZipInfo:
    return zipfile.ZipInfo(name, date_time=(2000, 1, 1, 0, 0, 0))


def _write_tar(stream: IO[bytes], tree: Path, files: Iterable[Path], threads: int) -> None:
    # With any number of threads above zero, zstd writes the same bytes.
    parameters = zstandard.ZstdCompressionParameters.from_level(
        _LEVEL, window_log=_WINDOW_LOG, enable_ldm=True, min_match=4, threads=max(threads, 1)
    )
    compressor = zstandard.ZstdCompressor(compression_params=parameters)
    with (
        compressor.stream_writer(stream, closefd=False) as compressed,
        tarfile.open(fileobj=compressed, mode="w|", bufsize=1 << 20) as tar,
    ):
        for path in files:
            tar.add(path, str(path.relative_to(tree)), recursive=False, filter=_anonymous)


def _anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    member.mtime, member.uid, member.gid, member.uname, member.gname = _EPOCH, 0, 0, "", ""
    return member

import bz2
import contextlib
import io
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from rocforge.errors import InputError
from rocforge.system.archives import SUFFIXES, Limits, unpack

LINK, HARD = tarfile.SYMTYPE, tarfile.LNKTYPE
END = bytes(1024)


def member(name, data=b"", kind=tarfile.REGTYPE, link="", size=None):
    header = tarfile.TarInfo(name)
    header.type, header.linkname, header.mode = kind, link, 0o4777
    header.size = len(data) if size is None else size
    return header.tobuf(tarfile.GNU_FORMAT) + data + bytes(-len(data) % 512)


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def packed(suffix, tar):
    if suffix == ".tar.bz2":
        return bz2.compress(tar)
    parts = {"info-a.tar.zst": END, "pkg-a.tar.zst": tar}
    return zipped({name: zstandard.compress(data) for name, data in parts.items()}, 0)


def unpacked(folder, suffix, content, **limits):
    """Unpack two levels down, and see that nothing lands beside or above."""
    archive, tree = folder / f"a{suffix}", folder / "above/tree"
    archive.write_bytes(content)
    tree.mkdir(parents=True)
    try:
        unpack(archive, tree, Limits(**limits))
    finally:
        assert {*folder.iterdir(), *tree.parent.iterdir()} == {archive, tree.parent, tree}
    return tree


@pytest.fixture(params=[".conda", ".tar.bz2"])
def suffix(request):
    return request.param


def test_files_and_links_arrive_without_their_permissions(tmp_path, suffix):
    tar = member("lib/liba.so", kind=LINK, link="../lib/liba.so.1") + member("lib/liba.so.1", b"a")
    tar += member("lib/copy", kind=HARD, link="lib/liba.so.1") + member("é/" + "long" * 50, b"b")
    tree = unpacked(tmp_path, suffix, packed(suffix, tar + END))
    assert (tree / "lib/liba.so").read_bytes() == (tree / "lib/copy").read_bytes() == b"a"
    assert (tree / "é" / ("long" * 50)).read_bytes() == b"b"
    assert not (tree / "lib/copy").stat().st_mode & 0o7111


HOSTILE = {
    "parent": (member("../escaped", b"x"), "outside the package"),
    "absolute link": (member("a", kind=LINK, link="/no/such/place"), "outside the package"),
    "relative link": (member("lib/a", kind=LINK, link="../../x"), "outside the package"),
    "link through a link": (
        member("a", kind=LINK, link="here/..") + member("here", kind=LINK, link="."),
        "outside the package",
    ),
    "write through a link": (member("a", kind=LINK, link="..") + member("a/x", b"x"), "exists"),
    "hard link out": (member("a", kind=HARD, link="../../a.conda"), "outside the package"),
    "hard link to nothing": (member("a", kind=HARD, link="b"), "not in the package"),
    "pipe": (member("a", kind=tarfile.FIFOTYPE), "device or a pipe"),
    "file as folder": (member("a", b"x") + member("a/b", b"x"), "exists"),
    "deep": (member("a/" * 2000 + "b"), "not a usable file name"),
    "long": (member("a" * 300), "too long"),
    "huge file": (member("a", size=17 * 2**30), "past the limit"),
    "bomb": (member("a", size=2 * 2**30), "the limit for its size"),
    "header bomb": (member("a", bytes(2**21), kind=tarfile.GNUTYPE_LONGNAME), "header or padding"),
    "padding bomb": (END + bytes(2**21), "header or padding"),
    "hidden files": (member("a", b"x") + b"?" * 512 + member("b", b"x"), "header|checksum"),
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_hostile_package_is_refused(tmp_path, suffix, case):
    tar, reason = HOSTILE[case]
    with pytest.raises(InputError, match=reason):
        unpacked(tmp_path, suffix, packed(suffix, tar + END))


def test_an_absolute_name_is_refused(tmp_path, suffix):
    with pytest.raises(InputError, match="outside the package"):
        unpacked(tmp_path, suffix, packed(suffix, member(f"{tmp_path}/escaped", b"x") + END))


@pytest.mark.parametrize("size", [100, 600, 1024, 1100])
def test_a_package_that_ends_early_is_refused(tmp_path, suffix, size):
    tar = member("a", b"x" * 512) + member("b", b"y") + END
    with pytest.raises(InputError, match="cannot be unpacked"):
        unpacked(tmp_path, suffix, packed(suffix, tar[:size]))


@pytest.mark.parametrize(
    ("files", "method", "limits", "reason"),
    [
        ({"../escaped": b"x"}, 8, {}, "outside the package"),
        ({"a.data/platlib/../../escaped": b"x"}, 8, {}, "outside the package"),
        ({"a": b"x"}, zipfile.ZIP_BZIP2, {}, "unusual way"),
        ({"a": bytes(2**20)}, 8, {"free_bytes": 1000, "ratio": 100}, "limit for its size"),
        ({"a": b"x" * 60, "b": b"x" * 60}, 8, {"total_bytes": 100}, "grows past 100"),
        (dict.fromkeys("abc", b""), 8, {"members": 2}, "limit of 2 files"),
    ],
)
def test_a_hostile_wheel_is_refused_before_it_is_written(tmp_path, files, method, limits, reason):
    with pytest.raises(InputError, match=reason):
        unpacked(tmp_path, ".whl", zipped(files, method), **limits)
    assert list((tmp_path / "above/tree").iterdir()) == []


_NAMES = st.lists(st.sampled_from(["a", "b", ".", ".."]), min_size=1, max_size=3).map("/".join)
_KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, LINK, HARD])


@given(st.lists(st.builds(member, _NAMES, kind=_KINDS, link=_NAMES), max_size=5))
def test_no_arrangement_of_names_and_links_leaves_the_tree(members):
    with tempfile.TemporaryDirectory() as name, contextlib.suppress(InputError):
        tree = unpacked(Path(name), ".conda", packed(".conda", b"".join(members) + END))
        reachable = [path for path in tree.rglob("*") if path.exists()]
        assert all(path.resolve().is_relative_to(tree.resolve()) for path in reachable)


@pytest.mark.parametrize("kind", SUFFIXES)
@given(changes=st.dictionaries(st.integers(0, 400), st.integers(0, 255)), cut=st.integers(0, 3))
def test_any_damage_is_reported_as_bad_input(kind, changes, cut):
    tar = member("lib/a", b"content") + END
    whole = zipped({"lib/a": b"content"}) if kind == ".whl" else packed(kind, tar)
    damaged = bytes(changes.get(place, byte) for place, byte in enumerate(whole[: -cut or None]))
    with tempfile.TemporaryDirectory() as name, contextlib.suppress(InputError):
        tree = unpacked(Path(name), kind, damaged)
        assert [path.read_bytes() for path in tree.glob("lib/*")] in ([], [b"content"])

"""rocforge deletes or replaces only what it can show that it made."""

import pytest

from rocforge import ownership
from rocforge.errors import InputError
from rocforge.ownership import MANIFEST, files_in, owned_files, require_apart, write_files


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files_in(folder) if name != MANIFEST}


def test_our_files_are_replaced_and_the_users_stay(tmp_path):
    write_files(tmp_path, {"a": b"1", "old/b": b"1", "edited": b"1", "dropped": b"1"})
    for name in ("notes", "edited", "dropped", "new"):
        (tmp_path / name).write_bytes(b"mine")
    moved = write_files(tmp_path, {"a": b"2", "edited": b"2", "new": b"2"})
    assert moved == [tmp_path / "edited.kept-1", tmp_path / "new.kept-1"]
    assert contents(tmp_path) == {
        **dict.fromkeys(("a", "edited", "new"), b"2"),
        **dict.fromkeys(("notes", "dropped", "edited.kept-1", "new.kept-1"), b"mine"),
    }
    assert not (tmp_path / "old").exists()


def test_nothing_is_written_or_deleted_through_a_link(tmp_path):
    folder, elsewhere = tmp_path / "recipe", tmp_path / "elsewhere"
    write_files(folder, {"patches/a": b"1", "patches/b": b"1"})
    (folder / "patches").rename(elsewhere)
    (folder / "patches").symlink_to(elsewhere)
    write_files(folder, {"patches/a": b"2"})
    assert contents(elsewhere) == {"a": b"1", "b": b"1"}
    assert (folder / "patches/a").read_bytes() == b"2"


def test_an_input_stays_though_rocforge_made_it(tmp_path):
    write_files(tmp_path, {"a.patch": b"1"})
    with pytest.raises(InputError, match="would change the input"):
        write_files(tmp_path, {"a.patch": b"2"}, [tmp_path / "a.patch"])
    write_files(tmp_path, {}, [tmp_path / "a.patch"])
    assert contents(tmp_path) == {"a.patch": b"1"}


@pytest.mark.parametrize("writes", range(4))
def test_an_interrupted_write_is_finished_by_the_next(tmp_path, monkeypatch, writes):
    write_files(tmp_path, {"a": b"1", "b": b"1", "c": b"1"})
    allowed = [ownership.write_atomically] * writes
    with monkeypatch.context() as patch:
        patch.setattr(ownership, "write_atomically", lambda *given: allowed.pop()(*given))
        with pytest.raises(IndexError):
            write_files(tmp_path, {"a": b"2", "b": b"2"})
    assert write_files(tmp_path, {"a": b"3"}) == []
    assert contents(tmp_path) == {"a": b"3"}


@pytest.mark.parametrize(
    "manifest", ["", "[]", '{"format": 1, "files": 3}', '{"format": 1, "files": {"a": 3}}']
)
def test_a_damaged_manifest_proves_nothing(tmp_path, manifest):
    write_files(tmp_path, {"a": b"1"})
    (tmp_path / MANIFEST).write_text(manifest)
    assert owned_files(tmp_path) == set()


def test_an_output_that_leads_to_the_input_is_refused(tmp_path):
    (tmp_path / "input").mkdir()
    (tmp_path / "link").symlink_to("input")
    require_apart(tmp_path / "input-2", tmp_path / "input")
    for output in ("link", "link/new", "other/../input"):
        with pytest.raises(InputError, match="would change the input"):
            require_apart(tmp_path / output, tmp_path / "input")


@pytest.mark.parametrize("name", ["loop", "loop/new", "dangling", "file", "file/new"])
def test_what_cannot_be_a_folder_is_refused(tmp_path, name):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"leads nowhere|is not a folder"):
        ownership.require_folder(tmp_path / name)

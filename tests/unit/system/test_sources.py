import hashlib
import shutil
import subprocess
from dataclasses import replace

import pytest

from rocforge.catalog.model import Source
from rocforge.cli.request import parse_source
from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.sources.obtain import obtain_source
from support.http_server import unreachable

HEADER = (
    "#define MAGMA_VERSION_MAJOR 2\n#define MAGMA_VERSION_MINOR 8\n#define MAGMA_VERSION_MICRO 1\n"
)


@pytest.fixture
def tree(tmp_path):
    folder = tmp_path / "my magma"
    (folder / "include").mkdir(parents=True)
    (folder / "include/magma_types.h").write_text(HEADER)
    return folder


@pytest.fixture
def obtain(tmp_path):
    settings = Settings(tmp_path / "cache", tmp_path / "scratch")

    def run(source, alternatives=None):
        source = parse_source(str(source), "0") if not isinstance(source, Source) else source
        return obtain_source("magma", source, alternatives or {}, settings, Progress())

    return run


def test_a_folder_and_an_archive_give_their_own_version(tree, obtain):
    archive = shutil.make_archive(tree.parent / "magma", "gztar", tree.parent, tree.name)
    assert obtain(tree).version == obtain(archive).version == "2.8.1"


def test_a_file_that_is_no_archive_is_refused(tree, obtain):
    with pytest.raises(InputError, match="Cannot unpack"):
        obtain(tree / "include/magma_types.h")


def test_a_git_ref_is_pinned_to_its_commit(tree, obtain):
    def git(*arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=tree, text=True).strip()

    git("init", "--quiet")
    git("add", ".")
    git("commit", "--quiet", "--message=first")
    git("tag", "--annotate", "--message=v1", "v1")
    tagged = git("rev-parse", "HEAD")
    git("commit", "--quiet", "--allow-empty", "--message=second")

    source = obtain(f"{tree.as_uri()}@v1")
    assert (source.commit, source.version) == (tagged, "2.8.1")
    with pytest.raises(InputError, match="no branch or tag 'v2'"):
        obtain(f"{tree}@v2")


def test_another_copy_serves_when_the_first_is_out_of_reach(tmp_path, obtain):
    (tmp_path / "copy.tar").write_bytes(b"copy")
    copy = Source(
        "1", url=(tmp_path / "copy.tar").as_uri(), sha256=hashlib.sha256(b"copy").hexdigest()
    )
    with unreachable() as url:
        first = replace(copy, url=f"{url}/gone.tar", sha256="0" * 64, alternative="b")
        assert obtain(first, {"b": copy}).sha256 == copy.sha256


@pytest.mark.parametrize(
    ("text", "url", "ref"),
    [
        ("https://git.test/a/magma.git@v2.9.0", "https://git.test/a/magma.git", "v2.9.0"),
        ("git+https://me@git.test/magma@release/2.9", "https://me@git.test/magma", "release/2.9"),
        ("git@git.test:magma.git@main", "git@git.test:magma.git", "main"),
    ],
)
def test_git_addresses(text, url, ref):
    source = parse_source(text, "0")
    assert (source.git, source.commit) == (url, ref)


@pytest.mark.parametrize(
    "text",
    ["", "nowhere", "https://me@git.test/magma", "git@git.test:a.git", "https://git.test/a@-x"],
)
def test_what_names_no_source(text):
    with pytest.raises(InputError, match="no source at"):
        parse_source(text, "0")

"""Checkouts of git refs, cached by commit."""

import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.conda import tool_environment
from rocforge.system.process import Log, redact


def resolve_ref(url: str, ref: str, settings: Settings, progress: Progress) -> tuple[str, bool]:
    """Return the commit that `ref` names, and whether `ref` is a tag."""
    if re.fullmatch(r"[0-9a-f]{40}", ref):
        return ref, False
    listed = _runner(url, ref, settings, progress)("ls-remote", "--", url, ref, f"{ref}^{{}}")
    found = re.findall(r"^([0-9a-f]{40})\t(\S+)", "\n".join(listed), re.MULTILINE)
    if not found:
        raise InputError(
            f"{redact(url)} has no branch or tag {ref!r}.", "Name one, or a whole commit hash."
        )
    commit, name = found[-1]  # a tag's commit is listed after the tag
    return commit, name.startswith("refs/tags/")


def checkout(url: str, commit: str, settings: Settings, progress: Progress) -> Path:
    """Return a folder with the files of `commit` and of its submodules."""

    def make(place: Path) -> None:
        git, folder = _runner(url, commit, settings, progress), place / "source"
        with progress.step(f"Fetching {redact(url)} at {commit[:12]}"):
            git("init", "--quiet", folder)
            git("-C", folder, "remote", "add", "--", "origin", url)
            git("-C", folder, "fetch", "--depth=1", "origin", commit)
            git("-C", folder, "checkout", "--quiet", "FETCH_HEAD")
            git("-C", folder, "submodule", "update", "--init", "--recursive", "--depth=1")
            git("-C", folder, "remote", "remove", "origin")  # its URL may hold a password

    return cache.ensure(settings.cache / "sources" / commit, make, progress) / "source"


def last_commit(folder: Path) -> tuple[str, int] | None:
    """The hash and the time of a checkout's commit, or None if `folder` is no checkout."""
    if not (folder / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(folder), "log", "-1", "--no-show-signature", "--format=%H %ct"]
    words = subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()
    return (words[0], int(words[1])) if words else None


def _runner(url: str, ref: str, settings: Settings, progress: Progress) -> Callable[..., list[str]]:
    program = shutil.which("git") or tool_environment(["git"], settings, progress) / "bin/git"
    log = Log.start(f"git-{cache.digest(url, ref)}", settings)

    def git(*arguments: str | Path) -> list[str]:
        return log.run(
            [program, *arguments],
            env={"GIT_TERMINAL_PROMPT": "0"},
            failure=f"Could not fetch {ref} from {redact(url)}",
        )

    return git

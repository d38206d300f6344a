"""Checkouts of git refs, cached by commit."""

import re
import shutil
import subprocess
from pathlib import Path

from rocforge.errors import InputError
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.system import cache
from rocforge.system.conda import tool_environment
from rocforge.system.process import Log, redact


def checkout(url: str, ref: str, settings: Settings, progress: Progress) -> tuple[Path, str]:
    """A folder with the files of `ref` and its submodules, and the commit that `ref` names."""
    program = shutil.which("git") or tool_environment(["git"], settings, progress) / "bin/git"
    log = Log.start(f"git-{cache.digest(url, ref)}", settings)

    def git(*arguments: str | Path) -> list[str]:
        return log.run(
            [program, *arguments],
            env={"GIT_TERMINAL_PROMPT": "0"},
            failure=f"Could not fetch {ref} from {redact(url)}",
        )

    commit = ref
    if not re.fullmatch(r"[0-9a-f]{40}", ref):
        listed = git("ls-remote", "--", url, ref, f"{ref}^{{}}")
        commits = re.findall(r"^([0-9a-f]{40})\t", "\n".join(listed), re.MULTILINE)
        if not commits:
            raise InputError(
                f"{redact(url)} has no branch or tag {ref!r}.", "Name one, or a whole commit hash."
            )
        commit = commits[-1]  # a tag's commit is listed after the tag

    def make(place: Path) -> None:
        folder = place / "source"
        with progress.step(f"Fetching {redact(url)} at {commit[:12]}"):
            git("init", "--quiet", folder)
            git("-C", folder, "remote", "add", "--", "origin", url)
            git("-C", folder, "fetch", "--depth=1", "origin", commit)
            git("-C", folder, "checkout", "--quiet", "FETCH_HEAD")
            git("-C", folder, "submodule", "update", "--init", "--recursive", "--depth=1")
            git("-C", folder, "remote", "remove", "origin")  # its URL may hold a password

    return cache.ensure(settings.cache / "sources" / commit, make, progress) / "source", commit


def commit_of(folder: Path) -> str | None:
    if not (folder / ".git").exists() or not shutil.which("git"):
        return None
    command = ["git", "-C", str(folder), "rev-parse", "--verify", "--quiet", "HEAD"]
    return (
        subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip() or None
    )

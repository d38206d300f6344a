import os
import threading
import time

import pytest

from rocforge.errors import MachineError
from rocforge.system import cache


def test_a_folder_is_made_once_and_each_use_is_recorded(tmp_path, progress):
    made = []
    folder = cache.ensure(tmp_path / "entry", made.append, progress)
    os.utime(folder / cache.MARKER, (0, 0))
    cache.ensure(folder, made.append, progress)
    assert made == [folder]
    assert (folder / cache.MARKER).stat().st_mtime > 0


@pytest.mark.parametrize("resume", [False, True])
def test_an_interrupted_attempt_is_cleared_or_resumed(tmp_path, progress, resume):
    def interrupted(folder):
        (folder / "half/inner").mkdir(parents=True)
        (folder / "half").chmod(0o555)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.ensure(tmp_path / "entry", interrupted, progress)
    assert not cache.use(tmp_path / "entry")
    folder = cache.ensure(tmp_path / "entry", lambda _: None, progress, resume=resume)
    assert (folder / "half").exists() == resume


def test_a_second_build_says_that_it_waits_and_makes_nothing(tmp_path, progress, shown):
    made = []
    second = threading.Thread(target=cache.ensure, args=(tmp_path / "e", made.append, progress))

    def first(_):
        second.start()
        while second.is_alive() and "waiting" not in shown.getvalue():
            time.sleep(0.01)

    cache.ensure(tmp_path / "e", first, progress)
    second.join()
    assert "waiting for another rocforge" in shown.getvalue()
    assert made == []


def test_too_little_space_is_refused(tmp_path):
    with pytest.raises(MachineError, match=r"A root needs 1000000000\.0 GB .*ROCFORGE_CACHE"):
        cache.require_space(tmp_path, 10**18, "A root")

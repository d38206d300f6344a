import io

import pytest

from rocforge.progress import Progress
from rocforge.settings import Settings


@pytest.fixture
def fresh(tmp_path):
    """Settings with an empty cache, whose path has a space in it."""
    return Settings(cache=tmp_path / "the cache", scratch=tmp_path / "scratch")


@pytest.fixture
def shown():
    return io.StringIO()


@pytest.fixture
def progress(shown):
    return Progress(shown)

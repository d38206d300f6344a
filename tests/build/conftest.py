import pytest

from support.builds import User
from support.standin_magma import standin_magma
from support.standin_rocm import standin_rocm


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return standin_magma(tmp_path_factory.mktemp("source") / "magma")


@pytest.fixture(scope="session")
def rocm(settings):
    return standin_rocm(settings, "5.4.2")


@pytest.fixture
def user(tmp_path, rocm):
    return User(tmp_path / "a user's folder", {"ROCM_PATH": rocm})

"""Unit tests install nothing. They have an empty cache, and whatever would fill it fails them."""

import pytest

from rocforge.roots import root
from rocforge.settings import Settings
from rocforge.sources import obtain
from rocforge.system import conda


@pytest.fixture(autouse=True)
def nothing_is_installed(monkeypatch, tmp_path_factory):
    def refuse(*_arguments, **_options):
        pytest.fail("This test installs something, so it belongs in tests/integration.")

    monkeypatch.setenv("ROCFORGE_CACHE", str(tmp_path_factory.getbasetemp() / "unit-cache"))
    monkeypatch.setattr(obtain, "fetch_source", refuse)
    # Not `ask_rattler` itself, which a module that is first imported now would keep for good.
    monkeypatch.setattr(conda, "_location", refuse)
    monkeypatch.setattr(root, "_make", refuse)


@pytest.fixture
def settings(nothing_is_installed):
    return Settings.from_environment()

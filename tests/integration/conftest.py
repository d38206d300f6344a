"""Integration tests use real programs, and install those that this machine lacks."""

import pytest

from rocforge.progress import Progress
from rocforge.system import host_tools

SYSTEM_TOOLS = [
    host_tools.Requirement("g++", "g++", "gcc-c++"),
    host_tools.Requirement("ld.gold", "binutils-gold"),
    host_tools.Requirement("git", "git"),
    host_tools.Requirement("openssl", "openssl"),
]


@pytest.fixture(scope="session", autouse=True)
def system_tools(settings):
    host_tools.require(SYSTEM_TOOLS, settings, Progress())

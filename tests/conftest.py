import pytest
from hypothesis import settings as hypothesis_settings

from rocforge.cli import main
from rocforge.progress import Progress
from rocforge.settings import Settings
from rocforge.toolchain import system

SYSTEM_TOOLS = [
    system.Requirement("g++", "g++", "gcc-c++"),
    system.Requirement("ld.gold", "binutils-gold"),
    system.Requirement("git", "git"),
    system.Requirement("openssl", "openssl"),
]

hypothesis_settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=100
)
hypothesis_settings.load_profile("seeded")


@pytest.fixture(scope="session")
def settings():
    """The user's real cache, so that tools and build roots are installed only once."""
    return Settings.from_environment()


@pytest.fixture(scope="session", autouse=True)
def system_tools(settings):
    system.require(SYSTEM_TOOLS, settings, Progress())


@pytest.fixture
def cli(capfd):
    """Run the command line in this process; returns (exit code, stdout, stderr)."""

    def run(*arguments):
        capfd.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capfd.readouterr()

    return run

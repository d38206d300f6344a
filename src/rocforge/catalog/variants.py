"""Choices for a build. They stand apart from the model, whose libraries the doctor lacks."""

from enum import StrEnum

DEFAULT_GLIBC = "2.28"
"""The default floor, which is also the oldest glibc that the compatibility library runs on."""


class Profile(StrEnum):
    RELEASE = "release"
    QUICK = "quick"


class CxxAbi(StrEnum):
    """Which std::string and std::list of libstdc++'s two a library is compiled with."""

    CXX11 = "cxx11"
    PRE_CXX11 = "pre-cxx11"

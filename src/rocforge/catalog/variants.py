"""The choices that a build string names. The doctor reads those without the catalog's libraries."""

from enum import StrEnum


class Profile(StrEnum):
    RELEASE = "release"
    QUICK = "quick"


class CxxAbi(StrEnum):
    """Which std::string and std::list of libstdc++'s two a library is compiled with."""

    CXX11 = "cxx11"
    PRE_CXX11 = "pre-cxx11"

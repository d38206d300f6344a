import pytest

from rocforge.channel.admission import admit
from rocforge.errors import PublishError
from support.packages import make_package


def built_from(folder, **provenance):
    return make_package(folder, "rocforge-hip", about={"extra": {"rocforge": provenance}})


def test_a_stand_in_is_refused_under_amds_name(tmp_path):
    with pytest.raises(PublishError, match=r"stand-in for AMD's ROCm \(Debian's\)"):
        admit([built_from(tmp_path, supplier="amd", stand_in="Debian's")])


@pytest.mark.parametrize(
    "provenance", [{"supplier": "amd"}, {"supplier": "local", "stand_in": "x"}]
)
def test_other_packages_are_admitted(tmp_path, provenance):
    package = built_from(tmp_path, **provenance)
    assert list(admit([package])) == [package.name]

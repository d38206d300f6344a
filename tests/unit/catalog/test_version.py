import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocforge.catalog.version import RocmVersion
from rocforge.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5.4", "5.4"),
        ("5.4.2", "5.4.2"),
        ("rocm5.4", "5.4"),
        (" ROCm 5.4\r\n", "5.4"),
        ("rocm-6.2.0", "6.2.0"),
        ("v6.4", "6.4"),
        ("54", "5.4"),
        ("rocm57", "5.7"),
        ("714", "7.14"),
        ("100", "10.0"),
        ("6.4.0-123", "6.4.0"),
        ("5.4.2.50402", "5.4.2"),
        ("7.0.0rc1", "7.0.0"),
    ],
)
def test_spellings(text, expected):
    assert str(RocmVersion.parse(text)) == expected


@pytest.mark.parametrize(
    "text", ["", "5", "five", "5.x", "5..4", "5.4; rm -rf", "9" * 5000, "\u0665.\u0664"]
)
def test_anything_else_is_refused_briefly(text):
    with pytest.raises(InputError, match="not a ROCm version") as error:
        RocmVersion.parse(text)
    assert len(str(error.value)) < 200


def test_versions_compare_as_numbers_and_by_release():
    parse = RocmVersion.parse
    assert parse("7.2") < parse("7.10") < parse("10.0")
    assert parse("7.0.0rc1") == parse("7.0") == parse("7.0.2")


@given(st.text(max_size=12))
def test_any_text_is_refused_or_survives_a_round_trip(text):
    try:
        version = RocmVersion.parse(text)
    except InputError:
        return
    assert str(RocmVersion.parse(str(version))) == str(version)

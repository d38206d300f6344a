import pytest

from rocforge.catalog.table import load_table
from rocforge.errors import InputError
from support.plans import plan_of

RULE = """\
format = 1
[[rule]]
name = "site"
os = ["Ubuntu 20.04"]
reason = "Our ROCm links our tracer."
set.private = { "libtrace.so.1" = "tracer" }
"""


def table_with(tmp_path, text):
    (tmp_path / "rules.toml").write_bytes(text.encode())
    return load_table().with_rules_from(tmp_path / "rules.toml")


@pytest.mark.parametrize("text", [RULE, "\ufeff" + RULE.replace("\n", "\r\n")])
def test_a_rule_adds_to_the_facts(tmp_path, text):
    private = plan_of("5.4", table=table_with(tmp_path, text)).facts_for("hip")["private"]
    assert private["libtrace.so.1"] == "tracer"
    assert "libLLVM*" in private


def test_a_rule_replaces_the_one_of_its_name(tmp_path):
    table = table_with(tmp_path, '[[rule]]\nname = "python"\nreason = "Ours has one."\n')
    assert plan_of("5.4", table=table).facts_for("magma")["build_tools"] == []


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("format = 1", "format = 2", "reads format 1"),
        ("set.private", "set.privat", "not a fact"),
        ('{ "libtrace.so.1" = "tracer" }', '"libtrace.so.1"', "must be a dict"),
        ('["Ubuntu 20.04"]', '"ubuntu20.04"', "needs lists"),
        ('os = ["Ubuntu 20.04"]', 'rocm = "five"', "Invalid specifier"),
        ("os =", "system =", "cannot have system"),
        ('name = "site"', "", "needs a name"),
        ("[[rule]]", "[[rules]]", r"no \[\[rule"),
        ('"site"', "site", "line 3"),
    ],
)
def test_mistakes_are_named(tmp_path, old, new, complaint):
    with pytest.raises(InputError, match=complaint):
        table_with(tmp_path, RULE.replace(old, new))

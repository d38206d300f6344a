from typing import TYPE_CHECKING, Any

from rocforge.cli.options import takes_graph
from rocforge.cli.output import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from rocforge.resolve.graph import Graph


@takes_graph(fetches=False)
def command(graph: "Graph", as_json: JsonFlag = False) -> None:
    """Show the packages, sources and rules of a build, and why each rule applies."""
    plan = _summary(graph)
    if as_json:
        print_json(plan)
        return

    print("{what} for ROCm {rocm} on {os}, from {supplier}".format_map(plan))
    if graph.supplier_reason:
        print(f"Supplier: {plan['supplier']}, instead of the default. {graph.supplier_reason}")
    print(f"Targets:  {' '.join(plan['targets'])}")
    if plan["python"]:
        print(f"Python:   {' '.join(plan['python'])}")
    print(f"Packages: {' '.join(plan['packages'])}")
    for name, source in plan["sources"].items():
        print(f"Source:   {name} {source['version']}, {source['location']}")
        if source["sha256"]:
            print(f"          sha256 {source['sha256']}")
        for patch in (*source["own_patches"], *source["patches"]):
            print(f"          patch {patch}")
    print(f"glibc:    {plan['glibc']} or newer\n")
    rows = [(rule["name"], rule["condition"], rule["reason"]) for rule in plan["rules"]]
    print_table(("RULE", "WHEN", "WHY"), rows)


def _summary(graph: "Graph") -> dict[str, Any]:
    from rocforge.system.process import redact

    root, platform = graph.root, graph.platform
    rules = {rule.name: rule for node in graph for rule in node.rules}
    return {
        "what": root.name,
        "rocm": str(platform.rocm),
        "supplier": platform.supplier,
        "supplier_reason": graph.supplier_reason or None,
        "os": platform.system.name,
        "from": root.origin,
        "profile": root.profile,
        "cxx_abi": root.cxx_abi,
        "targets": [str(target) for target in platform.targets],
        "python": root.pythons,
        "glibc": platform.expected_glibc,
        "packages": [node.package for node in graph],
        "sources": {
            node.name: {
                "version": node.version,
                "location": redact(str(node.source)),
                "sha256": node.source.sha256,
                "own_patches": [patch.name for patch in node.source.patches],
                "patches": [str(patch) for patch in node.patches],
            }
            for node in graph
            if node.source
        },
        "rules": [
            {"name": rule.name, "condition": rule.condition, "reason": rule.reason}
            for rule in rules.values()
        ],
    }

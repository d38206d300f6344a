from typing import TYPE_CHECKING, Any

from rocforge.cli.options import takes_plan
from rocforge.cli.output import JsonFlag, print_json, print_table

if TYPE_CHECKING:
    from rocforge.resolve.plan import Plan


@takes_plan
def command(plan: "Plan", as_json: JsonFlag = False) -> None:
    """Show the packages, sources and rules of a build, and why each rule applies."""
    summary = _summary(plan)
    if as_json:
        print_json(summary)
        return

    print(f"{summary['what']} for ROCm {plan.rocm} on {plan.system.name}, from {plan.supplier}")
    print(f"Targets:  {' '.join(summary['targets'])}")
    if plan.pythons:
        print(f"Python:   {' '.join(plan.pythons)}")
    print(f"Packages: {' '.join(summary['packages'])}")
    for name, source in summary["sources"].items():
        print(f"Source:   {name} {source['version']}, {source['location']}")
        if source["sha256"]:
            print(f"          sha256 {source['sha256']}")
    print(f"glibc:    {plan.glibc} or newer. {_way_round(plan)}\n")
    rows = [(rule["name"], rule["condition"], rule["reason"]) for rule in summary["rules"]]
    print_table(("RULE", "WHEN", "WHY"), rows)


def _summary(plan: "Plan") -> dict[str, Any]:
    from rocforge.system.process import redact

    names = [component.name for component in plan.components]
    sources = {name: plan.source_of(name) for name in filter(plan.is_compiled, names)}
    return {
        "what": plan.product.name,
        "rocm": str(plan.rocm),
        "supplier": plan.supplier,
        "os": plan.system.name,
        "from": plan.request.origin,
        "profile": plan.request.profile,
        "cxx_abi": plan.request.cxx_abi,
        "targets": [str(target) for target in plan.targets],
        "python": plan.pythons,
        "glibc": plan.glibc,
        "packages": [plan.package_name(name) for name in names],
        "sources": {
            name: {
                "version": source.version,
                "location": redact(str(source)),
                "sha256": source.sha256,
                "patches": [str(patch) for patch in plan.patches_of(name)],
            }
            for name, source in sources.items()
        },
        "rules": [
            {"name": rule.name, "condition": rule.condition, "reason": rule.reason}
            for rule in plan.rules_for(*names)
        ],
    }


def _way_round(plan: "Plan") -> str:
    return (
        "On an older cluster, run the packages in a container, or build there with "
        f"SUPPLIER=local against its own ROCm {plan.rocm.release}."
    )

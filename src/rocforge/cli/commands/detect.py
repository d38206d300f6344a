import sys

from rocforge.cli.output import JsonFlag, print_json, print_table
from rocforge.errors import MachineError


def command(json: JsonFlag = False) -> None:
    """Show the ROCm installed on this machine; if there are several, the preferred one first."""
    from rocforge.suppliers.detect import find_installations, misleading_variables

    for name, folder in misleading_variables().items():
        print(f"warning: {name} is {folder}, which holds no ROCm.", file=sys.stderr)
    found = find_installations()
    if not found:
        if json:
            print_json({"root": None, "version": None})
        raise MachineError(
            "No ROCm was found through ROCM_PATH, ROCM_HOME or hipcc, nor in /opt or /usr.",
            "Set ROCM_PATH to one. To build, none is needed: see `rocforge versions`.",
        )
    if json:
        print_json({"root": str(found[0].root), "version": str(found[0].version)})
    else:
        print_table(["VERSION", "ROOT"], ([str(one.version), str(one.root)] for one in found))

from pathlib import Path

from rocforge.suppliers.base import RocmInstall
from rocforge.suppliers.measure import identify_compiler
from rocforge.system.cache import Fingerprints


def test_asking_the_compiler_for_its_version_leaves_no_temporary_folder(tmp_path):
    """The stand-in for hipcc makes a folder each time that it is run, as clang 15 does."""
    (hipcc := tmp_path / "bin/hipcc").parent.mkdir()
    hipcc.write_text(f"#!/bin/sh\nmktemp -d >>'{tmp_path}/made'\necho 'HIP version: 5.2'\n")
    hipcc.chmod(0o755)

    compiler = identify_compiler(RocmInstall(tmp_path), [], Fingerprints({}))

    assert compiler["version"] == "HIP version: 5.2"
    made = (tmp_path / "made").read_text().splitlines()
    assert made
    assert not any(Path(folder).exists() for folder in made)

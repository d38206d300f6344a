"""Coverage-guided fuzzing of the ELF and bundle parsers. Needs `pip install atheris`.

PYTHONPATH=tests python tests/fuzz/fuzz_binary.py -max_total_time=600 -timeout=5
"""

import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    import atheris

    with atheris.instrument_imports(include=["rocforge.elf"]):
        from support.elf_fuzzing import exercise, make_seeds

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        make_seeds(scratch / "corpus")

        def one_input(data):
            exercise(data, scratch)

        atheris.Setup([*sys.argv, str(scratch / "corpus")], one_input)
        atheris.Fuzz()

"""Runs files of PyTorch's test suite in one process, and prints how many tests ran."""

import importlib
import io
import sys
import unittest
from pathlib import Path

files = [Path(name) for name in sys.argv[1:]]
# PyTorch's test library reads the command line as it is imported.
del sys.argv[1:]
sys.path.insert(0, str(files[0].parent))

modules = [importlib.import_module(file.stem) for file in files]
for module in modules:
    # This hook of PyTorch's insists that each file be run as a script, which imports torch anew.
    vars(module).pop("load_tests", None)
suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromModule, modules))
result = unittest.TextTestRunner(io.StringIO()).run(suite)
for test, trace in (*result.errors, *result.failures):
    print(f"error: {test.id()}: {trace.strip().splitlines()[-1]}", file=sys.stderr)
print(result.testsRun - len(result.skipped))
sys.exit(not result.wasSuccessful())

"""Fails unless a configured build has what was asked for: `python configured.py BUILD`.

When PyTorch does not find one of them it goes on without it, and exits with 0. This runs in the
Python that is built for, which may be 3.7.
"""

import os
import re
import sys
from pathlib import Path

# What the generated build must mention, and what to do if it does not.
EXPECTED = (
    ("HIP", r"^build \S*libtorch_hip\.so\b", "Check that ROCM_PATH holds HIP's CMake files."),
    ("MAGMA", r"(?:/lib|-l)magma\b", "Check that MAGMA is in the host environment."),
    ("MIOpen", r"(?:/lib|-l)MIOpen\b", "Check that ROCM_PATH holds MIOpen's CMake files."),
    ("LAPACK", r"(?:/lib|-l)lapack\b", "Check that liblapack is in the host environment."),
    ("AVX2 kernels", r"\.AVX2\.cpp\b", "Check that the compiler takes -mavx2."),
    ("AVX-512 kernels", r"\.AVX512\.cpp\b", "Check that the compiler takes -mavx512f."),
)
# The same for the features that a variable can switch off.
OPTIONAL = (
    ("USE_MKLDNN", "oneDNN", r"(?:/lib|-l)dnnl\b", "Check that it is in the host environment."),
    ("USE_GLOO", "Gloo", r"\blibgloo\.", "Check that third_party/gloo is there."),
    ("USE_NCCL", "RCCL", r"(?:/lib|-l)rccl\b", "Check that ROCM_PATH holds its CMake files."),
)

if __name__ == "__main__":
    rules = Path(sys.argv[1], "build.ninja").read_text(encoding="utf-8", errors="replace")
    asked = [rest for variable, *rest in OPTIONAL if os.environ.get(variable) != "0"]
    absent = [
        f"error: PyTorch was configured without {name}. {advice}"
        for name, pattern, advice in (*EXPECTED, *asked)
        if not re.search(pattern, rules, re.MULTILINE)
    ]
    sys.exit("\n".join(absent) or None)

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest

from rocforge.products.pytorch import hipify as module
from rocforge.products.pytorch.hipify import SCRIPT, STATE, hipify

# A stand-in with the habits of PyTorch's script: it rewrites in place, differently the second
# time, in the locale's encoding, and finds its files by a pattern that holds the tree's path.
STANDIN_SCRIPT = """
import glob, os
top = os.path.abspath(os.path.join(__file__, "../../.."))
for path in glob.glob(top + "/aten/src/ATen/cuda/*") + glob.glob(top + "/torch/*.cpp"):
    text = open(path).read()
    path = top + path[len(top):].replace("cuda", "hip").replace(".cu", ".hip")
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        assert "BROKEN" not in text, "cannot translate"
        file.write("// translated\\n" + text.replace("cudaFree", "hipFree"))
if os.path.exists("third_party/gloo/flags.cmake"):
    open("third_party/gloo/flags.cmake", "w").write("HIP_PLATFORM_AMD")
"""
SOURCES = {
    SCRIPT: STANDIN_SCRIPT,
    "aten/src/ATen/cuda/Add.cu": "cudaFree(a); // π\n",
    "torch/module.cpp": "cudaFree(b); // é\n",
    "third_party/gloo/flags.cmake": "HIP_PLATFORM_HCC",
}
HIPIFIED = SOURCES | {
    "aten/src/ATen/hip/Add.hip": "// translated\nhipFree(a); // π\n",
    "torch/module.cpp": "// translated\nhipFree(b); // é\n",
    "third_party/gloo/flags.cmake": "HIP_PLATFORM_AMD",
}


def write(tree, files):
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text, "utf-8")
    return tree


def contents(tree):
    files = (path for path in tree.rglob("*") if path.is_file() and STATE not in path.parts)
    return {str(path.relative_to(tree)): path.read_text("utf-8") for path in files}


@pytest.fixture
def tree(tmp_path):
    return write(tmp_path / "py torch [1]", SOURCES)


def test_a_second_run_touches_nothing(tree, cli):
    assert cli("hipify", tree) == (0, "Hipified: 3 files changed.\n", "")
    written = (tree / "torch/module.cpp").stat().st_mtime_ns
    assert cli("hipify", tree) == (0, "Already hipified.\n", "")
    assert contents(tree) == HIPIFIED
    assert (tree / "torch/module.cpp").stat().st_mtime_ns == written


def test_a_data_file_is_neither_read_nor_copied(tree, cli):
    write(tree, {SCRIPT: STANDIN_SCRIPT + "assert not glob.glob('torch/data*')"})
    write(tree, dict.fromkeys(["torch/data.bin", "torch/data.txt", "torch/data"], "1"))
    assert cli("hipify", tree)[0] == 0
    assert not [name for name in module._survey(tree) if "data" in name]


def test_the_file_runs_alone_and_without_a_locale(tree, tmp_path):
    source = Path(module.__file__).read_text()
    ast.parse(source, feature_version=(3, 7))
    (tmp_path / "hipify.py").write_text(source)
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    subprocess.run([sys.executable, "-S", tmp_path / "hipify.py", tree], env=ascii_only, check=True)
    assert contents(tree) == HIPIFIED


@pytest.mark.parametrize("writes", range(6))
def test_it_may_be_interrupted_at_any_write(tree, monkeypatch, writes):
    allowed, replace = iter(range(writes)), Path.replace

    def replace_until_interrupted(path, target):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_until_interrupted)
        with pytest.raises(KeyboardInterrupt):
            hipify(tree)
    hipify(tree)
    assert contents(tree) == HIPIFIED


def test_only_what_changed_is_translated_again(tree):
    hipify(tree)
    (tree / "aten/src/ATen/cuda/Add.cu").rename(tree / "aten/src/ATen/cuda/Sum.cu")
    assert hipify(tree).changed == 2
    assert contents(tree) == {name.replace("Add", "Sum"): text for name, text in HIPIFIED.items()}


@pytest.mark.parametrize("undo", ["checkout", "clean"])
def test_what_git_undoes_is_done_again(tree, undo):
    hipify(tree)
    if undo == "checkout":
        write(tree, SOURCES)
    else:
        (tree / "aten/src/ATen/hip/Add.hip").unlink()
    assert hipify(tree).changed
    assert contents(tree) == HIPIFIED


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"torch/z.cpp": "BROKEN"}, "cannot translate"), ({SCRIPT: ""}, "wrote no aten/src/ATen/hip")],
)
def test_a_failing_script_changes_no_source(tree, cli, fault, message):
    code, _, error = cli("hipify", write(tree, fault))
    assert (code, message in error) == (4, True)
    assert contents(tree) == SOURCES | fault


def test_another_folder_is_refused_and_left_alone(tmp_path, cli):
    code, _, error = cli("hipify", tmp_path)
    assert (code, "top of a PyTorch source tree" in error) == (2, True)
    assert not list(tmp_path.iterdir())


def test_cuda_includes_under_no_condition_are_reported(tree, cli):
    text = '#ifndef USE_ROCM\n#include <cudnn.h>\n#endif\n# include "ATen/cuda/Blas.h"\n'
    write(tree, {"torch/left.cpp": text + "#include <cutlass/half.h>\n#include <vector>\n"})
    assert json.loads(cli("hipify", tree, "--json")[1])["cuda_includes"] == [
        "torch/left.cpp:5: ATen/cuda/Blas.h",
        "torch/left.cpp:6: cutlass/half.h",
    ]
    assert "CUDA include left at torch/left.cpp:5" in cli("hipify", tree)[1]


def test_submodules_that_hipify_themselves_are_left_to_cmake(tree):
    submodules = {
        "third_party/tensorpipe/CMakeLists.txt": "if(TP_USE_ROCM)\n  include(Hipify)\nendif()",
        "third_party/tensorpipe/cuda.cc": "cudaFree(c);",
        "third_party/fmt/CMakeLists.txt": "# no need to hipify() this",
    }
    (write(tree, submodules) / "third_party/tensorpipe/third_party/hipify").mkdir(parents=True)
    outcome = hipify(tree)
    assert outcome.submodules == ("third_party/tensorpipe",)
    assert outcome.missing_tools == ("third_party/tensorpipe/third_party/hipify",)
    assert contents(tree) == HIPIFIED | submodules

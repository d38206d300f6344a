import pytest

from rocforge.catalog.optional import optional_library


@pytest.mark.parametrize(
    ("name", "title"),
    [
        ("rccl", "RCCL"),
        ("/opt/rocm/lib/librccl.so.1.0.60403", "RCCL"),
        ("torch.libs/libhipblaslt-0a1b2c3d.so.0", "hipBLASLt"),
        ("libMIOpen.so", "MIOpen"),
    ],
)
def test_an_optional_library_is_known_by_its_component_or_its_file(name, title):
    assert optional_library(name).title == title


@pytest.mark.parametrize("name", ["libhipblas.so.2", "rocblas", "rccl/libmagma.so", "", ".so"])
def test_every_other_library_must_serve_every_gpu(name):
    assert optional_library(name) is None

"""Tells torch.cuda which GPUs this installation has code for, and refuses the others clearly.

HIP finds any GPU, and then crashes at the first kernel if it has no code for it. The list of GPUs
lies beside libtorch_hip and is compiled into nothing, so one Python package serves every set.

package.py adds this to torch.cuda. It runs in the user's Python, which may be 3.7.
"""

import json
import os
import warnings
from pathlib import Path

import torch

# In a conda environment the library is a link into the prefix's own lib/.
_LIBRARY = Path(torch.__file__).with_name("lib").joinpath("libtorch_hip.so").resolve()
_PREFIX = _LIBRARY.parents[1]
_DOCTOR = _PREFIX / "bin/rocforge-doctor"


def targets() -> "list[str]":
    return sorted(path.read_text().strip() for path in _LIBRARY.parent.glob("libtorch/gpus/*"))


def install() -> None:
    if not hasattr(torch._C, "_cuda_init"):
        return
    # A card's selector sets HSA_OVERRIDE_GFX_VERSION on activation, which Jupyter and cron skip.
    for path in _PREFIX.glob("etc/conda/env_vars.d/rocm-gfx*.json"):
        for name, value in json.loads(path.read_text()).items():
            os.environ.setdefault(name, value)

    start = torch._C._cuda_init

    def start_and_check() -> None:
        try:
            start()
        except RuntimeError as error:
            if not _DOCTOR.exists():
                raise
            raise RuntimeError(f"{error}\nTo find the cause, run {_DOCTOR}") from None
        _check_devices()

    torch._C._cuda_init = start_and_check
    torch._C._cuda_getArchFlags = lambda: " ".join(targets())


def _check_devices() -> None:
    """Raise if the default GPU is not served. Another may never be used, so it gets a warning."""
    served = {_processor(target) for target in targets()}
    devices = map(torch.cuda._get_device_properties, range(torch._C._cuda_getDeviceCount()))
    # Before 2.2, PyTorch does not tell a GPU's target.
    gpus = [(device.name, _processor(getattr(device, "gcnArchName", ""))) for device in devices]
    usable = ",".join(str(number) for number, (_, gpu) in enumerate(gpus) if gpu in served)
    for number, (name, gpu) in enumerate(gpus):
        if not gpu or gpu in served:
            continue
        message = (
            f"This PyTorch has code for {', '.join(sorted(served))}, and none for GPU {number} "
            f"({name}, {gpu}). {_remedy(gpu, usable)}"
        )
        if number == 0:
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)


def _remedy(gpu: str, usable: str) -> str:
    if usable and not {"HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"} & set(os.environ):
        return f"To use only the GPUs that it serves, set HIP_VISIBLE_DEVICES={usable}."
    if usable:
        return "Leave it out of HIP_VISIBLE_DEVICES or CUDA_VISIBLE_DEVICES."
    if "HSA_OVERRIDE_GFX_VERSION" in os.environ:
        return "HSA_OVERRIDE_GFX_VERSION makes ROCm take the GPU for that. Unset it."
    if not (_PREFIX / "conda-meta").is_dir():
        return f"Install a torch wheel that was built for {gpu}."
    # conda refuses a selector while one for another GPU is installed.
    records = _PREFIX.glob("conda-meta/rocm-gfx[0-9]*.json")
    selectors = " ".join(sorted(path.name.rsplit("-", 2)[0] for path in records))
    commands = [f"conda remove --force {selectors}"] if selectors else []
    commands.append(f"conda install -c CHANNEL -c conda-forge pytorch-rocm rocm-{gpu}")
    return "\n  ".join(["Install its packages, from the channel that you used before:", *commands])


def _processor(target: str) -> str:
    return target.partition(":")[0]

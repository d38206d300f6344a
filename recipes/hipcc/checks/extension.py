"""`python extension.py`: builds a PyTorch extension from CUDA code, as users do, and calls it."""

from pathlib import Path

import torch
from torch.utils import cpp_extension

KERNEL = """
#include <ATen/core/Tensor.h>
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

__global__ void cube_each(float* values) { values[threadIdx.x] = powf(values[threadIdx.x], 3); }

at::Tensor cubed(const at::Tensor& input) {
  at::Tensor output = input.clone();
  cube_each<<<1, input.numel(), 0, c10::cuda::getCurrentCUDAStream()>>>(output.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return output;
}

TORCH_LIBRARY(smoke, library) { library.def("cubed", &cubed); }
"""

if __name__ == "__main__":
    Path("cubed.cu").write_text(KERNEL)
    cpp_extension.load("cubed", ["cubed.cu"], is_python_module=False)
    values = torch.linspace(0, 1, 64)
    result = torch.ops.smoke.cubed(values.cuda()).cpu()
    print("difference", (result - values**3).abs().max().item())

// Prints whether libtorch has HIP, and the gradient of sum(x * x) at (1, 2, 3).
#include <ATen/Context.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>

#include <cstdio>

int main() {
  const at::Tensor x = at::arange(1, 4, at::kDouble).requires_grad_();
  x.mul(x).sum().backward();
  // ROCm's PyTorch answers to CUDA's name, and only it has MIOpen.
  std::printf("%d", at::detail::getCUDAHooks().compiledWithMIOpen());
  for (int i = 0; i < 3; ++i) {
    std::printf(" %g", x.grad()[i].item<double>());
  }
  std::printf("\n");
}

// Squares numbers in a kernel of its own, and scales them with hipBLAS.
#include <hip/hip_runtime.h>
#include <hipblas/hipblas.h>

#include "check.h"

constexpr int count = 64;

__global__ void square_each(double *values) { values[threadIdx.x] = pow(values[threadIdx.x], 2); }

int main() {
    double values[count], expected[count], factor = 3;
    for (int i = 0; i < count; i++) {
        values[i] = sample();
        expected[i] = factor * values[i] * values[i];
    }
    auto *on_gpu = static_cast<double *>(to_gpu(values, sizeof values));
    square_each<<<1, count>>>(on_gpu);
    REQUIRE(hipGetLastError());

    hipblasHandle_t handle;
    REQUIRE(hipblasCreate(&handle));
    REQUIRE(hipblasDscal(handle, count, &factor, on_gpu, 1));
    from_gpu(values, on_gpu, sizeof values);
    compare(values, expected, count);
}

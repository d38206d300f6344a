// A library with one kernel, which doubles 64 numbers.
#include <hip/hip_runtime.h>

__global__ void double_each(double *values) { values[threadIdx.x] *= 2; }

extern "C" int scale(double *values) {
    double_each<<<1, 64>>>(values);
    return hipGetLastError();
}

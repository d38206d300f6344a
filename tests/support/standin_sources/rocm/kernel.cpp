// A stand-in for a library with GPU code. ENTRY and KERNEL are given when it is compiled.
#include <hip/hip_runtime.h>

__global__ void KERNEL(double *vector) { vector[threadIdx.x] *= 2; }

extern "C" int ENTRY(double *vector) {
    KERNEL<<<1, 64>>>(vector);
    return hipGetLastError();
}

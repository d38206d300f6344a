/* Transforms a complex signal, in rocFFT through hipFFT. rocFFT compiles the kernel on the spot. */
#include <complex.h>
#include <hipfft.h>

#include "matrices.h"

enum { N = 64 };

int main(void) {
    double complex signal[N], gpu[N], cpu[N] = {0};
    fill((double *)signal, 2 * N);
    for (int k = 0; k < N; k++)
        for (int t = 0; t < N; t++) cpu[k] += signal[t] * cexp(-2 * M_PI * I * k * t / N);

    hipfftHandle plan;
    hipfftDoubleComplex *data = to_gpu(signal, sizeof signal);
    REQUIRE(hipfftPlan1d(&plan, N, HIPFFT_Z2Z, 1));
    REQUIRE(hipfftExecZ2Z(plan, data, data, HIPFFT_FORWARD));
    from_gpu(gpu, data, sizeof gpu);
    compare((double *)gpu, (double *)cpu, 2 * N);
    REQUIRE(hipfftDestroy(plan));
    return 0;
}

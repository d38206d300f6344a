/* Factorises a matrix through hipSOLVER. */
#include <hipsolver.h>

#include "matrices.h"

enum { N = 16 };

int main(void) {
    double cpu[N * N], gpu[N * N];
    int pivots[N] = {0}, info = 0;
    fill_dominant(cpu, N);

    hipsolverHandle_t handle;
    REQUIRE(hipsolverCreate(&handle));
    double *factors = to_gpu(cpu, sizeof cpu);
    /* With no workspace given, the library allocates its own. */
    REQUIRE(hipsolverDgetrf(handle, N, N, factors, N, NULL, 0, to_gpu(pivots, sizeof pivots),
                            to_gpu(&info, sizeof info)));
    from_gpu(gpu, factors, sizeof gpu);
    factorise(cpu, N);
    compare(gpu, cpu, N * N);
    REQUIRE(hipsolverDestroy(handle));
    return 0;
}

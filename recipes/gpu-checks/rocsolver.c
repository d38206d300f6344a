/* Factorises a matrix with rocSOLVER. */
#include <rocsolver.h>

#include "matrices.h"

enum { N = 16 };

int main(void) {
    double cpu[N * N], gpu[N * N];
    rocblas_int pivots[N] = {0}, info = 0;
    fill_dominant(cpu, N);

    rocblas_handle handle;
    REQUIRE(rocblas_create_handle(&handle));
    double *factors = to_gpu(cpu, sizeof cpu);
    REQUIRE(rocsolver_dgetrf(handle, N, N, factors, N, to_gpu(pivots, sizeof pivots),
                             to_gpu(&info, sizeof info)));
    from_gpu(gpu, factors, sizeof gpu);
    factorise(cpu, N);
    compare(gpu, cpu, N * N);
    REQUIRE(rocblas_destroy_handle(handle));
    return 0;
}

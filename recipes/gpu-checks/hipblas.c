/* Multiplies a matrix by a vector through hipBLAS. That takes a kernel from rocBLAS's own bundles,
 * whereas the products of rocblas.c take Tensile's. */
#include <hipblas.h>

#include "matrices.h"

enum { N = 16 };

int main(void) {
    double a[N * N], x[N], gpu[N] = {0}, cpu[N] = {0}, one = 1, zero = 0;
    fill(a, N * N);
    fill(x, N);
    for (int i = 0; i < N * N; i++) cpu[i % N] += a[i] * x[i / N];

    hipblasHandle_t handle;
    REQUIRE(hipblasCreate(&handle));
    double *y = to_gpu(gpu, sizeof gpu);
    REQUIRE(hipblasDgemv(handle, HIPBLAS_OP_N, N, N, &one, to_gpu(a, sizeof a), N,
                         to_gpu(x, sizeof x), 1, &zero, y, 1));
    from_gpu(gpu, y, sizeof gpu);
    compare(gpu, cpu, N);
    REQUIRE(hipblasDestroy(handle));
    return 0;
}

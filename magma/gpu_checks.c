/* gpu_checks gemm|batched-lu: runs kernels of MAGMA's own, and compares the result with the CPU's.
 * MAGMA says nothing when a launch fails, so HIP is asked afterwards. */
#include <magma_v2.h>

#include "matrices.h"

enum { N = 8, BATCH = 4 };

static void gemm(magma_queue_t queue) {
    double a[N * N], b[N * N], gpu[N * N] = {0}, cpu[N * N];
    fill(a, N * N);
    fill(b, N * N);
    multiply(a, b, cpu, N);

    double *product = to_gpu(gpu, sizeof gpu);
    magmablas_dgemm(MagmaNoTrans, MagmaNoTrans, N, N, N, 1, to_gpu(a, sizeof a), N,
                    to_gpu(b, sizeof b), N, 0, product, N, queue);
    REQUIRE(hipGetLastError());
    from_gpu(gpu, product, sizeof gpu);
    compare(gpu, cpu, N * N);
}

static void batched_lu(magma_queue_t queue) {
    double cpu[BATCH][N * N], gpu[N * N], *factors[BATCH];
    magma_int_t zeros[N] = {0}, infos[BATCH] = {0}, *pivots[BATCH];
    for (int i = 0; i < BATCH; i++) {
        fill_dominant(cpu[i], N);
        factors[i] = to_gpu(cpu[i], sizeof cpu[i]);
        pivots[i] = to_gpu(zeros, sizeof zeros);
    }
    REQUIRE(magma_dgetrf_batched(N, N, to_gpu(factors, sizeof factors), N,
                                 to_gpu(pivots, sizeof pivots), to_gpu(infos, sizeof infos), BATCH,
                                 queue));
    REQUIRE(hipGetLastError());
    for (int i = 0; i < BATCH; i++) {
        from_gpu(gpu, factors[i], sizeof gpu);
        factorise(cpu[i], N);
        compare(gpu, cpu[i], N * N);
    }
}

int main(int argc, char **argv) {
    magma_queue_t queue;
    REQUIRE(magma_init());
    magma_queue_create(0, &queue);
    if (!strcmp(argv[1], "gemm")) gemm(queue);
    else batched_lu(queue);
    magma_queue_destroy(queue);
    REQUIRE(magma_finalize());
    return 0;
}

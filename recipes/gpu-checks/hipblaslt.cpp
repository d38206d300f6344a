// Multiplies two matrices of halves with hipBLASLt, the precision that it has for every GPU.
#include <hipblaslt.h>

#include "formats.h"
#include "matrices.h"

enum { N = 32, WORKSPACE_BYTES = 1 << 20 };

int main() {
    double a[N * N], b[N * N], gpu[N * N] = {0}, cpu[N * N];
    fill(a, N * N);
    fill(b, N * N);
    multiply(a, b, cpu, N);

    hipblasLtHandle_t handle;
    hipblasLtMatrixLayout_t layout;
    hipblasLtMatmulDesc_t operation;
    hipblasLtMatmulPreference_t preference;
    uint64_t workspace_bytes = WORKSPACE_BYTES;
    REQUIRE(hipblasLtCreate(&handle));
    REQUIRE(hipblasLtMatrixLayoutCreate(&layout, HIP_R_16F, N, N, N));
    REQUIRE(hipblasLtMatmulDescCreate(&operation, HIPBLAS_COMPUTE_32F, HIP_R_32F));
    REQUIRE(hipblasLtMatmulPreferenceCreate(&preference));
    REQUIRE(hipblasLtMatmulPreferenceSetAttribute(preference,
                                                  HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                  &workspace_bytes, sizeof workspace_bytes));

    hipblasLtMatmulHeuristicResult_t best;
    int found = 0;
    REQUIRE(hipblasLtMatmulAlgoGetHeuristic(handle, operation, layout, layout, layout, layout,
                                            preference, 1, &best, &found));
    if (!found) {
        fprintf(stderr, "error: hipBLASLt offers no kernel for this product\n");
        return 1;
    }

    float one = 1, zero = 0;
    void *workspace, *product = to_gpu_as(HALF, gpu, N * N);
    REQUIRE(hipMalloc(&workspace, workspace_bytes));
    REQUIRE(hipblasLtMatmul(handle, operation, &one, to_gpu_as(HALF, a, N * N), layout,
                            to_gpu_as(HALF, b, N * N), layout, &zero, product, layout, product,
                            layout, &best.algo, workspace, workspace_bytes, NULL));
    from_gpu_as(HALF, gpu, product, N * N);
    compare(gpu, cpu, N * N);
    REQUIRE(hipblasLtDestroy(handle));
    return 0;
}

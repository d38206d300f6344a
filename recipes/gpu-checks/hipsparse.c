/* Multiplies a sparse matrix by a vector, in rocSPARSE through hipSPARSE. */
#include <hipsparse.h>

#include "matrices.h"

enum { N = 32 };

int main(void) {
    double values[3 * N], x[N], gpu[N] = {0}, cpu[N] = {0}, one = 1, zero = 0;
    int columns[3 * N], row_starts[N + 1] = {0}, count = 0;
    fill(values, 3 * N);
    fill(x, N);
    for (int row = 0; row < N; row++) { /* The matrix is tridiagonal. */
        for (int column = row ? row - 1 : 0; column <= row + 1 && column < N; column++) {
            cpu[row] += values[count] * x[column];
            columns[count++] = column;
        }
        row_starts[row + 1] = count;
    }

    hipsparseHandle_t handle;
    hipsparseMatDescr_t general;
    REQUIRE(hipsparseCreate(&handle));
    REQUIRE(hipsparseCreateMatDescr(&general));
    double *y = to_gpu(gpu, sizeof gpu);
    REQUIRE(hipsparseDcsrmv(handle, HIPSPARSE_OPERATION_NON_TRANSPOSE, N, N, count, &one, general,
                            to_gpu(values, sizeof values), to_gpu(row_starts, sizeof row_starts),
                            to_gpu(columns, sizeof columns), to_gpu(x, sizeof x), &zero, y));
    from_gpu(gpu, y, sizeof gpu);
    compare(gpu, cpu, N);
    REQUIRE(hipsparseDestroy(handle));
    return 0;
}

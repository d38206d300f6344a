#include "magma_internal.h"

// One block for each element of the product.
static __global__ void multiply(bool flip_a, bool flip_b, int k, double alpha, const double *a,
                                int lda, const double *b, int ldb, double beta, double *c,
                                int ldc) {
    int row = blockIdx.x, column = blockIdx.y;
    double sum = 0;
    for (int i = 0; i < k; ++i) {
        sum += (flip_a ? a[i + row * lda] : a[row + i * lda]) *
               (flip_b ? b[column + i * ldb] : b[i + column * ldb]);
    }
    double &element = c[row + column * ldc];
    element = alpha * sum + (beta == 0 ? 0 : beta * element);
}

void magmablas_dgemm(magma_trans_t op_a, magma_trans_t op_b, magma_int_t m, magma_int_t n,
                     magma_int_t k, double alpha, magmaDouble_const_ptr a, magma_int_t lda,
                     magmaDouble_const_ptr b, magma_int_t ldb, double beta, magmaDouble_ptr c,
                     magma_int_t ldc, magma_queue_t queue) {
    multiply<<<dim3(m, n), 1, 0, queue->stream>>>(op_a != MagmaNoTrans, op_b != MagmaNoTrans, k,
                                                  alpha, a, lda, b, ldb, beta, c, ldc);
}

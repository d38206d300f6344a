#include "magma_internal.h"

extern "C" {
void dgetrf_(const int *m, const int *n, double *a, const int *lda, int *pivots, int *info);
void dsyevd_(const char *job, const char *triangle, const int *n, double *a, const int *lda,
             double *values, double *work, const int *lwork, int *iwork, const int *liwork,
             int *info, size_t job_length, size_t triangle_length);
}

magma_int_t magma_dgetrf(magma_int_t m, magma_int_t n, double *a, magma_int_t lda,
                         magma_int_t *pivots, magma_int_t *info) {
    dgetrf_(&m, &n, a, &lda, pivots, info);
    return *info;
}

magma_int_t magma_dsyevd(magma_vec_t job, magma_uplo_t triangle, magma_int_t n, double *a,
                         magma_int_t lda, double *values, double *work, magma_int_t lwork,
                         magma_int_t *iwork, magma_int_t liwork, magma_int_t *info) {
    dsyevd_(job == MagmaVec ? "V" : "N", triangle == MagmaLower ? "L" : "U", &n, a, &lda, values,
            work, &lwork, iwork, &liwork, info, 1, 1);
    return *info;
}

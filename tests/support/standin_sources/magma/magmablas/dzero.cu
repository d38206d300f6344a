#include "magma_internal.h"

static __global__ void zero(double *x) { x[blockIdx.x] = 0; }

void magmablas_dzero_standin(magma_int_t n, magmaDouble_ptr x, magma_queue_t queue) {
    zero<<<n, 1, 0, queue->stream>>>(x);
}

#include "magma_internal.h"

magma_int_t magma_init() { return MAGMA_SUCCESS; }

magma_int_t magma_finalize() { return MAGMA_SUCCESS; }

void magma_version(magma_int_t *major, magma_int_t *minor, magma_int_t *micro) {
    *major = MAGMA_VERSION_MAJOR;
    *minor = MAGMA_VERSION_MINOR;
    *micro = MAGMA_VERSION_MICRO;
}

void magma_getdevices(magma_device_t *devices, magma_int_t room, magma_int_t *count) {
    int present = 0;
    if (hipGetDeviceCount(&present) != hipSuccess) present = 0;
    for (*count = 0; *count < present && *count < room; ++*count) devices[*count] = *count;
}

void magma_queue_create_internal(magma_device_t device, magma_queue_t *queue,
                                 MAGMA_CALLER_PARAMETERS) {
    *queue = new magma_queue();
    (void)hipSetDevice(device);
    (void)hipStreamCreate(&(*queue)->stream);
}

void magma_queue_destroy_internal(magma_queue_t queue, MAGMA_CALLER_PARAMETERS) {
    (void)hipStreamDestroy(queue->stream);
    delete queue;
}

void magma_queue_sync_internal(magma_queue_t queue, MAGMA_CALLER_PARAMETERS) {
    (void)hipStreamSynchronize(queue->stream);
}

magma_int_t magma_malloc(magma_ptr *memory, size_t bytes) {
    return hipMalloc(memory, bytes) == hipSuccess ? MAGMA_SUCCESS : MAGMA_ERR_DEVICE_ALLOC;
}

magma_int_t magma_free_internal(magma_ptr memory, MAGMA_CALLER_PARAMETERS) {
    return hipFree(memory);
}

void magma_setmatrix_internal(magma_int_t m, magma_int_t n, magma_int_t size, const void *from,
                              magma_int_t ld_from, void *to, magma_int_t ld_to,
                              magma_queue_t queue, MAGMA_CALLER_PARAMETERS) {
    magma_queue_sync(queue);
    (void)hipMemcpy2D(to, ld_to * size, from, ld_from * size, m * size, n, hipMemcpyHostToDevice);
}

void magma_getmatrix_internal(magma_int_t m, magma_int_t n, magma_int_t size, const void *from,
                              magma_int_t ld_from, void *to, magma_int_t ld_to,
                              magma_queue_t queue, MAGMA_CALLER_PARAMETERS) {
    magma_queue_sync(queue);
    (void)hipMemcpy2D(to, ld_to * size, from, ld_from * size, m * size, n, hipMemcpyDeviceToHost);
}

// Keeps both libraries among libmagma's dependencies, even when it is linked --as-needed.
extern "C" int magma_standin(double *x) { return hipblas_standin(x) + hipsparse_standin(x); }

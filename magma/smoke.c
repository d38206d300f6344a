/* Calls MAGMA and prints what it answers, one line a result. The caller judges the numbers. */
#include <magma_v2.h>
#include <stdio.h>
#include <string.h>

enum { N = 8 };

/* The second-difference matrix, whose factors and eigenvalues have closed forms. */
static void fill(double *a) {
    memset(a, 0, N * N * sizeof *a);
    for (int i = 0; i < N; i++) {
        a[i * N + i] = 2;
        if (i > 0) a[i * N + i - 1] = a[(i - 1) * N + i] = -1;
    }
}

static void print(const char *name, const double *values, int count, int stride) {
    printf("%s", name);
    for (int i = 0; i < count; i++) printf(" %.17g", values[i * stride]);
    printf("\n");
}

static void on_the_host(void) {
    magma_int_t major, minor, micro, info, pivots[N], iwork[4096];
    static double a[N * N], eigenvalues[N], work[65536];

    magma_version(&major, &minor, &micro);
    printf("version %d.%d.%d\n", (int)major, (int)minor, (int)micro);

    fill(a);
    magma_dgetrf(N, N, a, N, pivots, &info);
    if (info == 0) print("lu", a, N, N + 1);

    fill(a);
    magma_dsyevd(MagmaVec, MagmaLower, N, a, N, eigenvalues, work, 65536, iwork, 4096, &info);
    if (info == 0) print("eigenvalues", eigenvalues, N, 1);

    int devices = 0;
    if (hipGetDeviceCount(&devices) != hipSuccess) devices = 0;
    printf("gpus");
    for (int device = 0; device < devices; device++) {
        hipDeviceProp_t properties;
        int known = hipGetDeviceProperties(&properties, device) == hipSuccess;
        printf(" %s", known ? properties.gcnArchName : "unknown");
    }
    printf("\n");
}

/* Squares the matrix with one of MAGMA's own kernels. */
static int on_a_gpu(int device) {
    double a[N * N], *on_device, *square;
    magma_queue_t queue;
    if (hipSetDevice(device) != hipSuccess) return 1;
    magma_queue_create(device, &queue);
    if (magma_dmalloc(&on_device, N * N) || magma_dmalloc(&square, N * N)) return 1;

    fill(a);
    magma_dsetmatrix(N, N, a, N, on_device, N, queue);
    magma_dsetmatrix(N, N, a, N, square, N, queue);
    magmablas_dgemm(
        MagmaNoTrans, MagmaNoTrans, N, N, N, 1, on_device, N, on_device, N, 0, square, N, queue);
    magma_dgetmatrix(N, N, square, N, a, N, queue);
    print("gemm", a, N * N, 1);

    magma_free(square);
    magma_free(on_device);
    magma_queue_destroy(queue);
    return 0;
}

/* With no argument, what needs no GPU. With one, a GEMM on the GPU of that number. */
int main(int argc, char **argv) {
    int device, failed = 0;
    magma_init();
    if (argc == 2 && sscanf(argv[1], "%d", &device) == 1) {
        failed = on_a_gpu(device);
    } else {
        on_the_host();
    }
    magma_finalize();
    return failed;
}

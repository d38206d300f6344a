/* Multiplies two matrices in each precision, transposed in every way. Tensile has a file of kernels
 * for each precision and each way, which rocBLAS opens only when it is needed. Older releases have
 * one file that takes a minute to load, so all the products share a process.
 *
 * The sums are whole sixteenths up to 16 in size, so they are exact even in bfloat16. */
#include <complex.h>
#include <rocblas.h>

#include "formats.h"

enum { N = 16 };

static const struct precision {
    const char *name;
    enum format input, output;
    rocblas_datatype input_type, output_type, compute_type;
    enum format scalar;
    int parts; /* 2 for complex numbers */
} PRECISIONS[] = {
#define TYPES(input, output, compute) \
    rocblas_datatype_##input, rocblas_datatype_##output, rocblas_datatype_##compute
    {"in float", FLOAT, FLOAT, TYPES(f32_r, f32_r, f32_r), FLOAT, 1},
    {"in double", DOUBLE, DOUBLE, TYPES(f64_r, f64_r, f64_r), DOUBLE, 1},
    {"in complex float", FLOAT, FLOAT, TYPES(f32_c, f32_c, f32_c), FLOAT, 2},
    {"in complex double", DOUBLE, DOUBLE, TYPES(f64_c, f64_c, f64_c), DOUBLE, 2},
    {"in half", HALF, HALF, TYPES(f16_r, f16_r, f16_r), HALF, 1},
    {"in half with float sums", HALF, HALF, TYPES(f16_r, f16_r, f32_r), FLOAT, 1},
    {"in bfloat16", BFLOAT16, BFLOAT16, TYPES(bf16_r, bf16_r, f32_r), FLOAT, 1},
    {"in int8", INT8, INT32, TYPES(i8_r, i32_r, i32_r), INT32, 1},
};

static const rocblas_operation OPERATIONS[] = {
    rocblas_operation_none, rocblas_operation_transpose, rocblas_operation_conjugate_transpose};

static double complex element(const double *matrix, int parts, rocblas_operation operation,
                              int row, int column) {
    int place = operation == rocblas_operation_none ? row + column * N : column + row * N;
    double complex value = matrix[place * parts] + (parts == 2 ? matrix[place * 2 + 1] * I : 0);
    return operation == rocblas_operation_conjugate_transpose ? conj(value) : value;
}

static void check(rocblas_handle handle, const struct precision *p, rocblas_operation on_a,
                  rocblas_operation on_b) {
    double a[2 * N * N], b[2 * N * N], gpu[2 * N * N] = {0}, cpu[2 * N * N];
    int count = p->parts * N * N, scale = p->input == INT8 ? 4 : 1;
    for (int i = 0; i < count; i++) a[i] = scale * sample(), b[i] = scale * sample();

    double one[2] = {0}, zero[2] = {0}; /* These have room for a scalar of any type. */
    union number real_part = encode(1, p->scalar);
    memcpy(one, &real_part, bytes_of(p->scalar));
    void *c = to_gpu_as(p->output, gpu, count);
    REQUIRE(rocblas_gemm_ex(handle, on_a, on_b, N, N, N, one,
                            to_gpu_as(p->input, a, count), p->input_type, N,
                            to_gpu_as(p->input, b, count), p->input_type, N, zero,
                            c, p->output_type, N, c, p->output_type, N,
                            p->compute_type, rocblas_gemm_algo_standard, 0, 0));
    from_gpu_as(p->output, gpu, c, count);

    for (int i = 0; i < N * N; i++) {
        double complex sum = 0;
        for (int k = 0; k < N; k++)
            sum += element(a, p->parts, on_a, i % N, k) * element(b, p->parts, on_b, k, i / N);
        cpu[i * p->parts] = creal(sum);
        if (p->parts == 2) cpu[i * 2 + 1] = cimag(sum);
    }
    compare(gpu, cpu, count);
}

int main(void) {
    rocblas_handle handle;
    REQUIRE(rocblas_create_handle(&handle));
    for (size_t i = 0; i < sizeof PRECISIONS / sizeof *PRECISIONS; i++) {
        working_on = PRECISIONS[i].name;
        int ways = PRECISIONS[i].parts == 2 ? 3 : 2;
        for (int way = 0; way < ways * ways; way++)
            check(handle, &PRECISIONS[i], OPERATIONS[way / ways], OPERATIONS[way % ways]);
    }
    REQUIRE(rocblas_destroy_handle(handle));
    return 0;
}

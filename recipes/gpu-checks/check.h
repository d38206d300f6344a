/* What the programs that check a library on a GPU share. It is valid as C and as C++.
 *
 * Such a program ends with status 1 as soon as a call fails. Otherwise it prints "difference X"
 * for each result, and the caller judges X if the GPU really executes kernels. On the dry-run GPU
 * whatever is read back is arbitrary, so a program must never branch on it. */
#pragma once
#include <hip/hip_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A program that does several things names the current one here, for the messages. */
static const char *working_on = "";

/* Every ROCm library's status is 0 for success. */
#define REQUIRE(call) require_success((int)(call), #call)

static inline void require_success(int status, const char *call) {
    if (status) {
        int name_length = strcspn(call, "(");
        fprintf(stderr, "error: %.*s gave status %d %s\n", name_length, call, status, working_on);
        exit(1);
    }
}

static inline void *to_gpu(const void *values, size_t bytes) {
    void *copy;
    REQUIRE(hipMalloc(&copy, bytes));
    REQUIRE(hipMemcpy(copy, values, bytes, hipMemcpyHostToDevice));
    return copy;
}

static inline void from_gpu(void *values, const void *copy, size_t bytes) {
    REQUIRE(hipDeviceSynchronize());
    REQUIRE(hipMemcpy(values, copy, bytes, hipMemcpyDeviceToHost));
}

/* Returns the same sequence in every run: quarters from -1 to 1, which every precision holds. */
static inline double sample(void) {
    static unsigned state = 1;
    state = state * 1664525 + 1013904223;
    return ((int)((state >> 16) % 9) - 4) / 4.0;
}

/* Prints the largest difference from the CPU's result, relative to the largest value in that. */
static inline void compare(const double *gpu, const double *cpu, size_t count) {
    double difference = 0, largest = 0;
    for (size_t i = 0; i < count; i++) {
        double gap = fabs(gpu[i] - cpu[i]);
        if (gap > difference || gap != gap) difference = gap; /* A NaN stays. */
        if (fabs(cpu[i]) > largest) largest = fabs(cpu[i]);
    }
    printf("difference %g %s\n", difference / largest, working_on);
}

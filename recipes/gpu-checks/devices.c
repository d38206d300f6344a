/* devices LIBRARY [start]: prints the target of each GPU that HIP sees. With `start`, it also has
 * the first GPU fill some memory, which takes a queue and one of HIP's own kernels.
 *
 * LIBRARY is HIP or something that links it. A wheel has no HIP headers, so none are used. */
#define _GNU_SOURCE
#include <stdio.h>
#include <string.h>

#include "hip_by_name.h"

static void print_target(int device) {
    /* hipDeviceProp_t changes between releases. It starts with the card's name, and the only
     * other text in it is the target. */
    enum { NAME_BYTES = 256 };
    char properties[8192] __attribute__((aligned(16))) = {0};
    REQUIRE(hipGetDeviceProperties, (void *, int), properties, device);
    const char *target = memmem(properties + NAME_BYTES, sizeof properties - NAME_BYTES, "gfx", 3);
    printf("gpu %s\n", target ? target : "unknown");
}

int main(int argc, char **argv) {
    hip = open_library(argv[1]);
    int count = 0;
    if (argc > 2) {
        void *memory;
        REQUIRE(hipGetDeviceCount, (int *), &count);
        REQUIRE(hipMalloc, (void **, size_t), &memory, 1 << 20);
        REQUIRE(hipMemset, (void *, int, size_t), memory, 1, 1 << 20);
        REQUIRE(hipDeviceSynchronize, (void));
    } else if (CALL(hipGetDeviceCount, (int *), &count)) {
        count = 0;
    }
    for (int device = 0; device < count; device++) print_target(device);
    return 0;
}

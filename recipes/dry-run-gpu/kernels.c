/* Kernels' names. A dispatch carries only an address, so the name is noted when HIP asks the HSA
 * runtime for that address. The question is passed on, and its answer is not changed. */
#include "dry_run.h"

#include <stdlib.h>
#include <string.h>

enum { SYMBOL_NAME_LENGTH = 1, SYMBOL_NAME = 2, SYMBOL_KERNEL_OBJECT = 22 };

/* The newest comes first, because the address of an unloaded kernel may be used again. */
static struct kernel {
    struct kernel *next;
    uint64_t address;
    char name[];
} *kernels;

EXPORTED int hsa_executable_symbol_get_info(uint64_t symbol, int attribute, void *value) {
    static int (*ask)(uint64_t, int, void *);
    if (!ask) {
        /* RTLD_NEXT would miss a runtime that was loaded with RTLD_LOCAL, as Python does. The
         * caller's own dependencies have it, whatever a wheel has renamed it to. */
        Dl_info caller;
        dladdr(__builtin_return_address(0), &caller);
        ask = dlsym(dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD), __func__);
        if (!ask) ask = REAL(hsa_executable_symbol_get_info);
    }
    int status = ask(symbol, attribute, value);
    uint32_t length;
    if (status || attribute != SYMBOL_KERNEL_OBJECT || ask(symbol, SYMBOL_NAME_LENGTH, &length))
        return status;

    struct kernel *kernel = calloc(1, sizeof *kernel + length + 1);
    ask(symbol, SYMBOL_NAME, kernel->name);
    char *suffix = strrchr(kernel->name, '.');
    if (suffix && !strcmp(suffix, ".kd")) *suffix = '\0';
    kernel->address = *(uint64_t *)value;
    do kernel->next = kernels;
    while (!__sync_bool_compare_and_swap(&kernels, kernel->next, kernel));
    return status;
}

/* Returns NULL for the HSA runtime's own kernels, which nobody looks up. */
const char *kernel_name(uint64_t address) {
    struct kernel *kernel = __atomic_load_n(&kernels, __ATOMIC_ACQUIRE);
    while (kernel && kernel->address != address) kernel = kernel->next;
    return kernel ? kernel->name : NULL;
}

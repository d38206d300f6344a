#pragma once

#include <dlfcn.h>
#include <stddef.h>

/* Exports compat_NAME as NAME@ROCFORGE_GLIBC_1. That is not a default version, so a linker never
 * chooses it: only the imports that rocforge has rewritten get these functions. */
#define SUPPLY(name) __asm__(".symver compat_" #name ", " #name "@ROCFORGE_GLIBC_1")

/* Declares system_NAME, which is the running glibc's own function, or null if it has none. It is
 * looked up at load, because dlvsym is not safe wherever these functions are. */
#define FIND_IN_SYSTEM(name, version)                                 \
    static __typeof__(compat_##name) *system_##name;                  \
    __attribute__((constructor)) static void find_##name(void) {      \
        system_##name = dlvsym(RTLD_DEFAULT, #name, version);         \
        if (!system_##name) dlerror();                                \
    }

/* Reports a buffer overflow and aborts, for the functions that _FORTIFY_SOURCE calls. */
extern void __chk_fail(void) __attribute__((noreturn));

/* Calls HIP through dlsym, for programs that must work where its headers are not installed. */
#pragma once
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

static void *hip;

static void *or_exit(void *found) {
    if (!found) {
        fprintf(stderr, "error: %s\n", dlerror());
        exit(1);
    }
    return found;
}

static void *open_library(const char *path) { return or_exit(dlopen(path, RTLD_LAZY)); }

static const char *status_name(int status) {
    return ((const char *(*)(int))or_exit(dlsym(hip, "hipGetErrorName")))(status);
}

/* Returns the status of the function `name`, whose parameters have the `types` in parentheses. */
#define CALL(name, types, ...) ((int(*) types)or_exit(dlsym(hip, #name)))(__VA_ARGS__)

#define REQUIRE(name, types, ...)                                                \
    do {                                                                         \
        int status = CALL(name, types, __VA_ARGS__);                             \
        if (status) {                                                            \
            fprintf(stderr, "error: " #name " gave %s\n", status_name(status));  \
            exit(1);                                                             \
        }                                                                        \
    } while (0)

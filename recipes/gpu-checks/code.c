/* code HIP bundles LIBRARY...: loads each bundle of GPU code that the libraries register.
 * code HIP files FILE...: loads each file of GPU code.
 *
 * HIP would load a bundle only when one of its kernels is first launched, and rocBLAS a file only
 * for the product that needs it. This prints "loaded PATH" or "refused STATUS PATH" for each. */
#define _GNU_SOURCE
#include <string.h>

#include "hip_by_name.h"

struct registration {
    unsigned magic, version;
    const void *bundle;
};

static const struct registration **registrations;
static size_t registered;

/* Each library's constructors call this instead of HIP's, because the program exports it. */
void *__hipRegisterFatBinary(const struct registration *registration) {
    registrations = realloc(registrations, (registered + 1) * sizeof *registrations);
    registrations[registered++] = registration;
    void *(*real)(const void *) = or_exit(dlsym(hip, __func__));
    return real(registration);
}

static void report(int status, void *module, const char *path) {
    if (status) {
        printf("refused %s %s\n", status_name(status), path);
    } else {
        printf("loaded %s\n", path);
        REQUIRE(hipModuleUnload, (void *), module);
    }
}

static void load_bundles(char **libraries) {
    while (*libraries) open_library(*libraries++);
    for (size_t i = 0; i < registered; i++) {
        Dl_info owner;
        void *module;
        dladdr(registrations[i], &owner);
        fprintf(stderr, "stopped at a bundle of %s\n", owner.dli_fname); /* in case HIP aborts */
        int status = CALL(hipModuleLoadData, (void **, const void *), &module,
                          registrations[i]->bundle);
        report(status, module, owner.dli_fname);
    }
}

static void load_files(char **files) {
    for (; *files; files++) {
        void *module;
        fprintf(stderr, "stopped at %s\n", *files);
        int status = CALL(hipModuleLoad, (void **, const char *), &module, *files);
        report(status, module, *files);
    }
}

int main(int argc, char **argv) {
    hip = open_library(argv[1]);
    REQUIRE(hipSetDevice, (int), 0);
    if (!strcmp(argv[2], "bundles")) load_bundles(argv + 3);
    else load_files(argv + 3);
    return 0;
}

/* Loads a library with every symbol resolved, then lists the files that came with it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>

static int print_object(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size, (void)data;
    if (object->dlpi_name[0] == '/') printf("loaded %s\n", object->dlpi_name);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    void *library = dlopen(argv[1], RTLD_NOW);
    if (!library) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    /* HIP opens the rest of its runtime on first use. */
    int (*count_devices)(int *) = (int (*)(int *))dlsym(library, "hipGetDeviceCount");
    int devices;
    if (count_devices) count_devices(&devices);
    return dl_iterate_phdr(print_object, NULL);
}

/* Asks the real loader and the real ROCm to take one file. It ends with 1 if they refuse.
 *
 *     load_probe library FILE    opens a library, and binds every symbol
 *     load_probe module FILE     loads a code object onto the GPU
 *     load_probe rocblas         makes rocBLAS read every Tensile file of the GPU
 */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

static void *function(const char *library, const char *name) {
    void *handle = dlopen(library, RTLD_NOW);
    if (!handle) _exit(1);
    return dlsym(handle, name);
}

int main(int count, char **words) {
    if (!strcmp(words[1], "library")) _exit(!dlopen(words[2], RTLD_NOW));
    if (!strcmp(words[1], "module")) {
        int (*load)(void **, const char *) = function("libamdhip64.so", "hipModuleLoad");
        void *module;
        _exit(load(&module, words[2]) != 0);
    }
    void (*initialize)(void) = function("librocblas.so", "rocblas_initialize");
    initialize();
    _exit(0);
}

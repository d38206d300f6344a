/* A stand-in for comgr, which needs libtinfo as the LLVM inside the real one does. */
#include <stddef.h>

int tigetnum(const char *capability);

void amd_comgr_get_version(size_t *major, size_t *minor) {
    *major = 2;
    *minor = 4;
}

int amd_comgr_standin_colours(void) { return tigetnum("colors"); }

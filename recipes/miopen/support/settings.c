/* Gives MIOpen's variables their defaults. A variable that the user has set always wins. */
#include "support.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char databases[PATH_MAX + 32];

static const struct {
    const char *name, *value;
} defaults[] = {
    {"MIOPEN_SYSTEM_DB_PATH", databases},
#ifdef LACKS_ASSEMBLY_KERNELS
    /* Debian removes these kernels, but not the solvers that ask for them. */
    {"MIOPEN_DEBUG_GCN_ASM_KERNELS", "0"},
#endif
#ifdef USES_RETIRED_INTRINSICS
    /* These kernels call llvm.amdgcn.buffer.load, which Debian's LLVM no longer has. */
    {"MIOPEN_DEBUG_CONV_IMPLICIT_GEMM", "0"},
#endif
};

/* Runs at load time, because the path that the loader was given may be a relative one. */
__attribute__((constructor)) static void find_databases(void) {
    Dl_info self;
    char folder[PATH_MAX];
    if (!dladdr(databases, &self) || !realpath(self.dli_fname, folder)) return;
    *strrchr(folder, '/') = '\0';
    snprintf(databases, sizeof databases, "%s/../share/miopen/db", folder);
}

EXPORTED const char *rocforge_miopen_getenv(const char *name) {
    const char *value = getenv(name);
    for (size_t i = 0; !value && i < COUNT(defaults); i++)
        if (!strcmp(name, defaults[i].name)) value = defaults[i].value;
    return value;
}

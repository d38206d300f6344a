/* A preloaded library that passes each launch on to HIP, and logs those that HIP refuses.
 *
 * HIP checks a launch on the host and returns a status, which a `<<<...>>>` call drops and MAGMA
 * seldom asks for. HIP's own log is no help: at AMD_LOG_LEVEL=1 it names a launch past the kernel's
 * bounds, and is silent on too much shared memory, too many threads and an empty grid.
 *
 * Each refusal is a line "refused SENTENCE" in the file that ROCFORGE_LAUNCH_LOG names. A wheel has
 * no HIP headers, so none are used. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct dim3 {
    unsigned x, y, z;
};

/* How many launches HIP has accepted. A program may look this up with dlsym. */
unsigned long rocforge_launches;

/* What a library reads back from the dry-run GPU is arbitrary, and so is a grid that it computes
 * from that, as rocPRIM's segmented sort does. While a program has the first of these set, a copy
 * to the host sets the second. Until the program clears that, a grid's size is no fault. */
int rocforge_watches_read_backs, rocforge_has_read_back;

static int note_if_hip(struct dl_phdr_info *library, size_t size, void *hip) {
    if (!strstr(library->dlpi_name, "/libamdhip64")) return 0;
    *(const char **)hip = library->dlpi_name;
    return 1;
}

/* RTLD_NEXT misses a HIP that was loaded with RTLD_LOCAL, as Python loads it. */
static void *in_hip(const char *name) {
    void *found = dlsym(RTLD_NEXT, name);
    const char *path;
    if (!found && dl_iterate_phdr(note_if_hip, &path))
        found = dlsym(dlopen(path, RTLD_LAZY | RTLD_NOLOAD), name);
    return found;
}

/* A launch names its kernel by the host's stub for it, or by a handle from a module. */
static const char *name_of_stub(const void *stub) {
    const char *(*ask)(const void *, void *) = in_hip("hipKernelNameRefByPtr");
    return ask ? ask(stub, NULL) : NULL;
}

static const char *name_of_handle(const void *handle) {
    const char *(*ask)(const void *) = in_hip("hipKernelNameRef");
    return ask ? ask(handle) : NULL;
}

static void log_refusal(int status, const char *kernel, struct dim3 grid, struct dim3 block,
                        size_t shared) {
    const char *(*status_name)(int) = in_hip("hipGetErrorName");
    const char *path = getenv("ROCFORGE_LAUNCH_LOG");
    FILE *log = path ? fopen(path, "ae") : NULL;
    if (!log) abort(); /* A refusal must not pass unseen. */
    fprintf(log, "refused %.200s with grid %ux%ux%u, block %ux%ux%u and %zu shared bytes: %s\n",
            kernel ? kernel : "a kernel", grid.x, grid.y, grid.z, block.x, block.y, block.z, shared,
            status ? status_name(status) : "its number of threads overflows");
    fclose(log);
}

/* A dispatch counts its threads in 32 bits. Some releases of HIP accept more, and wrap around. */
static int overflows(const char *function, struct dim3 grid, struct dim3 block) {
    if (strstr(function, "hipExtModule")) return 0; /* Its grid is given in threads. */
    return ((unsigned long)grid.x * block.x | (unsigned long)grid.y * block.y |
            (unsigned long)grid.z * block.z) > UINT_MAX;
}

static int is_empty(struct dim3 grid) { return !(grid.x && grid.y && grid.z); }

/* ROCm 5's rocBLAS cuts a matrix into whole blocks and a rest, and launches for each part even if
 * it is empty. Nothing is lost when HIP refuses that. Anyone else's empty grid counts as a fault. */
static int is_empty_part_in_rocblas(const void *stub, struct dim3 grid) {
    Dl_info found;
    return is_empty(grid) && dladdr(stub, &found) && strstr(found.dli_fname, "/librocblas");
}

/* Defines `function`, whose parameters include kernel and shared. */
#define WATCH(function, parameters, arguments, name_of, grid, block)    \
    int function parameters {                                           \
        static int(*launch) parameters;                                 \
        if (!launch) launch = in_hip(#function);                        \
        int status = launch arguments;                                  \
        if (is_empty_part_in_rocblas(kernel, grid)) return status;      \
        int is_too_large = overflows(#function, grid, block);           \
        if (rocforge_has_read_back && (is_too_large || is_empty(grid))) \
            return status;                                              \
        if (status || is_too_large)                                     \
            log_refusal(status, name_of(kernel), grid, block, shared);  \
        else __sync_fetch_and_add(&rocforge_launches, 1);               \
        return status;                                                  \
    }

#define BY_STUB const void *kernel, struct dim3 grid, struct dim3 block, void **values
#define WATCH_BY_STUB(function, shared_type)                          \
    WATCH(function, (BY_STUB, shared_type shared, void *stream),      \
          (kernel, grid, block, values, shared, stream), name_of_stub, grid, block)

WATCH_BY_STUB(hipLaunchKernel, size_t)
WATCH_BY_STUB(hipLaunchKernel_spt, size_t)
WATCH_BY_STUB(hipLaunchCooperativeKernel, unsigned)
WATCH_BY_STUB(hipLaunchCooperativeKernel_spt, unsigned)
WATCH(hipExtLaunchKernel,
      (BY_STUB, size_t shared, void *stream, void *start, void *stop, int flags),
      (kernel, grid, block, values, shared, stream, start, stop, flags), name_of_stub, grid, block)

#define BY_HANDLE \
    void *kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz
#define WATCH_BY_HANDLE(function, parameters, arguments)   \
    WATCH(function, parameters, arguments, name_of_handle, \
          ((struct dim3){gx, gy, gz}), ((struct dim3){bx, by, bz}))

WATCH_BY_HANDLE(hipModuleLaunchKernel,
                (BY_HANDLE, unsigned shared, void *stream, void **values, void **extra),
                (kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra))
WATCH_BY_HANDLE(hipModuleLaunchCooperativeKernel,
                (BY_HANDLE, unsigned shared, void *stream, void **values),
                (kernel, gx, gy, gz, bx, by, bz, shared, stream, values))

/* Tensile and MIOpen call this one. Older headers declare it for C++, so it has two names. */
#define WATCH_WITH_EVENTS(function)                                                          \
    WATCH_BY_HANDLE(function,                                                                \
                    (BY_HANDLE, size_t shared, void *stream, void **values, void **extra,    \
                     void *start, void *stop, unsigned flags),                               \
                    (kernel, gx, gy, gz, bx, by, bz, shared, stream, values, extra, start,   \
                     stop, flags))

WATCH_WITH_EVENTS(hipExtModuleLaunchKernel)
WATCH_WITH_EVENTS(
    _Z24hipExtModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_j)

#define DEVICE_TO_HOST 2
#define WATCH_COPY(function, parameters, arguments)                                            \
    int function parameters {                                                                  \
        static int(*copy) parameters;                                                          \
        if (!copy) copy = in_hip(#function);                                                   \
        if (rocforge_watches_read_backs && kind == DEVICE_TO_HOST) rocforge_has_read_back = 1; \
        return copy arguments;                                                                 \
    }

#define OF_BYTES void *to, const void *from, size_t size, int kind
WATCH_COPY(hipMemcpy, (OF_BYTES), (to, from, size, kind))
WATCH_COPY(hipMemcpyAsync, (OF_BYTES, void *stream), (to, from, size, kind, stream))
WATCH_COPY(hipMemcpyWithStream, (OF_BYTES, void *stream), (to, from, size, kind, stream))

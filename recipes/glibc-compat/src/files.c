/* The status of files, and closing many at once. */
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat.h"

enum { CLOSE_RANGE = 436 }; /* newer than the kernel headers of glibc 2.28 */

/* On x86-64 the two forms of struct stat are the same. */
#define WITH_64_FORM(name)                                                        \
    extern __typeof__(compat_##name) compat_##name##64 __attribute__((alias("compat_" #name))); \
    SUPPLY(name);                                                                 \
    SUPPLY(name##64)

int compat_stat(const char *path, struct stat *status) { return __xstat(_STAT_VER, path, status); }
WITH_64_FORM(stat);

int compat_lstat(const char *path, struct stat *status) { return __lxstat(_STAT_VER, path, status); }
WITH_64_FORM(lstat);

int compat_fstat(int file, struct stat *status) { return __fxstat(_STAT_VER, file, status); }
WITH_64_FORM(fstat);

int compat_fstatat(int folder, const char *path, struct stat *status, int flags) {
    return __fxstatat(_STAT_VER, folder, path, status, flags);
}
WITH_64_FORM(fstatat);

int compat_mknod(const char *path, mode_t mode, dev_t device) {
    return __xmknod(_MKNOD_VER, path, mode, &device);
}
SUPPLY(mknod);

int compat_mknodat(int folder, const char *path, mode_t mode, dev_t device) {
    return __xmknodat(_MKNOD_VER, folder, path, mode, &device);
}
SUPPLY(mknodat);

int compat_close_range(unsigned first, unsigned last, int flags) {
    return syscall(CLOSE_RANGE, first, last, flags);
}
SUPPLY(close_range);

/* This allocates nothing, because it is called between fork and exec. */
static void close_listed_files(int lowest) {
    close(lowest); /* which leaves a descriptor free for the listing */
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) abort(); /* as glibc does: the caller cannot be told of files left open */
    _Alignas(struct dirent64) char entries[1024];
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long offset = 0; offset < size;) {
            const struct dirent64 *entry = (void *)(entries + offset);
            int file = entry->d_name[0] == '.' ? -1 : atoi(entry->d_name);
            if (file >= lowest && file != folder) close(file);
            offset += entry->d_reclen;
        }
    }
    close(folder);
}

void compat_closefrom(int lowest) {
    if (lowest < 0) lowest = 0;
    /* Linux has close_range from 5.9. */
    if (compat_close_range(lowest, ~0U, 0) != 0) close_listed_files(lowest);
}
SUPPLY(closefrom);

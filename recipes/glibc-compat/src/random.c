/* arc4random, which like glibc's takes every byte from the kernel. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat.h"

/* System calls are made directly, because a thread may not be cancelled in arc4random. */
static long read_random(void *buffer, size_t size) {
    long count = syscall(SYS_getrandom, buffer, size, 0);
    if (count >= 0 || errno != ENOSYS) return count;
    /* Linux has getrandom from 3.17. */
    long device = syscall(SYS_openat, AT_FDCWD, "/dev/urandom", O_RDONLY | O_CLOEXEC);
    if (device < 0) return -1;
    count = syscall(SYS_read, device, buffer, size);
    syscall(SYS_close, device);
    return count;
}

void compat_arc4random_buf(void *buffer, size_t size) {
    for (size_t filled = 0; filled < size;) {
        long count = read_random((char *)buffer + filled, size - filled);
        if (count > 0) filled += count;
        else if (count == 0 || errno != EINTR) abort(); /* it has no way to report a failure */
    }
}
SUPPLY(arc4random_buf);

uint32_t compat_arc4random(void) {
    uint32_t value;
    compat_arc4random_buf(&value, sizeof value);
    return value;
}
SUPPLY(arc4random);

uint32_t compat_arc4random_uniform(uint32_t bound) {
    if (bound < 2) return 0;
    /* Without the lowest 2^32 % bound values, every remainder is equally likely. */
    uint32_t value;
    do value = compat_arc4random();
    while (value < -bound % bound);
    return value % bound;
}
SUPPLY(arc4random_uniform);

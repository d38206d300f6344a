/* System calls that glibc 2.28 has no function for. An older kernel answers ENOSYS. */
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "compat.h"

/* These are newer than the kernel headers of glibc 2.28. */
enum { PIDFD_SEND_SIGNAL = 424, PIDFD_OPEN = 434, PIDFD_GETFD = 438, EPOLL_PWAIT2 = 441 };

int compat_getcpu(unsigned *cpu, unsigned *node) { return syscall(SYS_getcpu, cpu, node, NULL); }
SUPPLY(getcpu);

pid_t compat_gettid(void) { return syscall(SYS_gettid); }
SUPPLY(gettid);

int compat_tgkill(pid_t process, pid_t thread, int signal) {
    return syscall(SYS_tgkill, process, thread, signal);
}
SUPPLY(tgkill);

ssize_t compat_getdents64(int folder, void *entries, size_t size) {
    return syscall(SYS_getdents64, folder, entries, size > INT_MAX ? INT_MAX : size);
}
SUPPLY(getdents64);

int compat_execveat(int folder, const char *path, char *const argv[], char *const environment[],
                    int flags) {
    return syscall(SYS_execveat, folder, path, argv, environment, flags);
}
SUPPLY(execveat);

int compat_epoll_pwait2(int epoll, struct epoll_event *events, int most,
                        const struct timespec *timeout, const sigset_t *signals) {
    /* The thread can be cancelled while it waits. */
    int cancellation;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, &cancellation);
    int result = syscall(EPOLL_PWAIT2, epoll, events, most, timeout, signals, (size_t)_NSIG / 8);
    pthread_setcanceltype(cancellation, NULL);
    return result;
}
SUPPLY(epoll_pwait2);

int compat_pidfd_open(pid_t process, unsigned flags) { return syscall(PIDFD_OPEN, process, flags); }
SUPPLY(pidfd_open);

int compat_pidfd_getfd(int process, int file, unsigned flags) {
    return syscall(PIDFD_GETFD, process, file, flags);
}
SUPPLY(pidfd_getfd);

int compat_pidfd_send_signal(int process, int signal, siginfo_t *details, unsigned flags) {
    return syscall(PIDFD_SEND_SIGNAL, process, signal, details, flags);
}
SUPPLY(pidfd_send_signal);

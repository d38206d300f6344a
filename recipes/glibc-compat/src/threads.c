/* Threads, and waiting until a deadline on a clock of the caller's choice.
 *
 * glibc 2.28 and 2.29 wait by the real-time clock. A deadline is converted to it, and a wait that
 * ends early because that clock was set forward starts again. Setting it back prolongs the wait.
 */
#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <time.h>

#include "compat.h"

enum { SECOND = 1000000000 };

char compat___libc_single_threaded = 0;
SUPPLY(__libc_single_threaded);

int compat_pthread_kill(pthread_t thread, int signal) {
    int error = pthread_kill(thread, signal);
    return error == ESRCH ? 0 : error;
}
SUPPLY(pthread_kill);

int compat_timespec_getres(struct timespec *resolution, int base) {
    return base == TIME_UTC && clock_getres(CLOCK_REALTIME, resolution) == 0 ? base : 0;
}
SUPPLY(timespec_getres);

static bool is_supported(clockid_t clock) {
    return clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC;
}

static __int128 nanoseconds(struct timespec time) {
    return (__int128)time.tv_sec * SECOND + time.tv_nsec;
}

static __int128 now_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return nanoseconds(now);
}

static bool has_passed(clockid_t clock, const struct timespec *deadline) {
    return now_on(clock) >= nanoseconds(*deadline);
}

/* An invalid deadline stays as it is, for glibc to refuse when it would have to wait. */
static struct timespec converted(const struct timespec *deadline, clockid_t from, clockid_t to) {
    if (from == to || deadline->tv_nsec < 0 || deadline->tv_nsec >= SECOND) return *deadline;
    __int128 time = nanoseconds(*deadline) - now_on(from) + now_on(to);
    if (time < 0) return (struct timespec){0, 0};
    if (time / SECOND > LONG_MAX) return (struct timespec){LONG_MAX, 0};
    return (struct timespec){time / SECOND, time % SECOND};
}

/* Evaluates `wait`, which uses `real_time` and gives an error number, until the deadline. */
#define WAIT_UNTIL(clock, deadline, wait)                                            \
    ({                                                                               \
        int error = EINVAL;                                                          \
        if (is_supported(clock)) do {                                                \
            struct timespec real_time = converted(deadline, clock, CLOCK_REALTIME);  \
            error = (wait);                                                          \
        } while (error == ETIMEDOUT && !has_passed(clock, deadline));                \
        error;                                                                       \
    })

#define CLOCK_LOCK(name, Lock, timed_lock)                                            \
    int compat_##name(Lock *lock, clockid_t clock, const struct timespec *deadline);  \
    FIND_IN_SYSTEM(name, "GLIBC_2.30")                                                \
    int compat_##name(Lock *lock, clockid_t clock, const struct timespec *deadline) { \
        if (system_##name) return system_##name(lock, clock, deadline);               \
        return WAIT_UNTIL(clock, deadline, timed_lock(lock, &real_time));             \
    }                                                                                 \
    SUPPLY(name)

CLOCK_LOCK(pthread_mutex_clocklock, pthread_mutex_t, pthread_mutex_timedlock);
CLOCK_LOCK(pthread_rwlock_clockrdlock, pthread_rwlock_t, pthread_rwlock_timedrdlock);
CLOCK_LOCK(pthread_rwlock_clockwrlock, pthread_rwlock_t, pthread_rwlock_timedwrlock);

int compat_sem_clockwait(sem_t *, clockid_t, const struct timespec *);
FIND_IN_SYSTEM(sem_clockwait, "GLIBC_2.30")

int compat_sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline) {
    if (system_sem_clockwait) return system_sem_clockwait(semaphore, clock, deadline);
    int failure = WAIT_UNTIL(clock, deadline, sem_timedwait(semaphore, &real_time) ? errno : 0);
    if (failure) errno = failure;
    return failure ? -1 : 0;
}
SUPPLY(sem_clockwait);

int compat_pthread_clockjoin_np(pthread_t, void **, clockid_t, const struct timespec *);
FIND_IN_SYSTEM(pthread_clockjoin_np, "GLIBC_2.31")

int compat_pthread_clockjoin_np(pthread_t thread, void **result, clockid_t clock,
                                const struct timespec *deadline) {
    if (system_pthread_clockjoin_np)
        return system_pthread_clockjoin_np(thread, result, clock, deadline);
    if (!deadline) return is_supported(clock) ? pthread_join(thread, result) : EINVAL;
    return WAIT_UNTIL(clock, deadline, pthread_timedjoin_np(thread, result, &real_time));
}
SUPPLY(pthread_clockjoin_np);

int compat_pthread_cond_clockwait(pthread_cond_t *, pthread_mutex_t *, clockid_t,
                                  const struct timespec *);
FIND_IN_SYSTEM(pthread_cond_clockwait, "GLIBC_2.30")

int compat_pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                  clockid_t clock, const struct timespec *deadline) {
    if (system_pthread_cond_clockwait)
        return system_pthread_cond_clockwait(condition, mutex, clock, deadline);
    if (!is_supported(clock)) return EINVAL;
    /* A condition has a clock of its own, which 2.28 and 2.29 keep in this bit. */
    bool is_monotonic = __atomic_load_n(&condition->__data.__wrefs, __ATOMIC_RELAXED) & 2;
    clockid_t own_clock = is_monotonic ? CLOCK_MONOTONIC : CLOCK_REALTIME;
    struct timespec own = converted(deadline, clock, own_clock);
    int error = pthread_cond_timedwait(condition, mutex, &own);
    /* Waiting again could miss a signal, but a caller must allow for waking early. */
    return error == ETIMEDOUT && !has_passed(clock, deadline) ? 0 : error;
}
SUPPLY(pthread_cond_clockwait);

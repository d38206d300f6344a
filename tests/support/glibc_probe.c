/* Calls every function that the compatibility library supplies, and prints what each did.
 * Compiled against a new glibc, it must print the same after it is lowered, on any glibc. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <locale.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/pidfd.h>
#include <sys/single_threaded.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>
#include <wchar.h>

extern int __memcmpeq(const void *, const void *, size_t);
extern size_t __strlcpy_chk(char *, const char *, size_t, size_t);
extern size_t __strlcat_chk(char *, const char *, size_t, size_t);
extern void *__memset_explicit_chk(void *, int, size_t, size_t);
extern const char *__inet_ntop_chk(int, const void *, char *, socklen_t, size_t);
extern int __inet_pton_chk(int, const char *, void *, size_t);

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define SHOW(call)                                                     \
    do {                                                               \
        errno = 0;                                                     \
        long result = (long)(call);                                    \
        printf("%s = %ld, %d\n", #call, result, result < 0 ? errno : 0); \
    } while (0)
/* The wait status of a child process that makes the call. */
#define IN_CHILD(call)                            \
    ({                                            \
        int status;                               \
        fflush(stdout);                           \
        if (!fork()) close(2), _exit(!!(call));   \
        wait(&status);                            \
        status & ~WCOREFLAG;                      \
    })

__attribute__((constructor(101))) static void first(int argc, char **argv) {
    printf("first constructor: %d %s\n", argc, argv[1]);
}
__attribute__((constructor(102))) static void second(void) { puts("second constructor"); }
__attribute__((destructor)) static void last(void) { puts("destructor"); }

static const char *const NUMBERS[] = {
    "", " ", "0", "-", "12 34", "-077", "089", "0x1fz", "0x", "0xg", "0b", "0b2", "0b101", "0B11x",
    " \t+0b10", "-0b10", "- 0b1", "00b1", "0b0b1", "0b-1", "0b 1", "1011", "99999999999999999999",
    "0b0111111111111111111111111111111111111111111111111111111111111111",
    "0b1000000000000000000000000000000000000000000000000000000000000000",
    "-0b1000000000000000000000000000000000000000000000000000000000000000",
    "-0b1000000000000000000000000000000000000000000000000000000000000001",
    "0b1111111111111111111111111111111111111111111111111111111111111111",
    "-0b10000000000000000000000000000000000000000000000000000000000000000",
};

#define PARSE(function, Char, text, ...)                                   \
    do {                                                                   \
        Char *end;                                                         \
        errno = 0;                                                         \
        unsigned long value = function(text, &end, base, ##__VA_ARGS__);   \
        printf(" %lx/%td/%d", value, end - text, errno);                   \
    } while (0)
#define PARSE_ALL(prefix, Char, text)                                                  \
    PARSE(prefix##l, Char, text); PARSE(prefix##ll, Char, text);                       \
    PARSE(prefix##ul, Char, text); PARSE(prefix##ull, Char, text);                     \
    PARSE(prefix##imax, Char, text); PARSE(prefix##umax, Char, text);                  \
    PARSE(prefix##l_l, Char, text, locale); PARSE(prefix##ll_l, Char, text, locale);   \
    PARSE(prefix##ul_l, Char, text, locale); PARSE(prefix##ull_l, Char, text, locale)

static void integers(void) {
    locale_t locale = newlocale(LC_ALL_MASK, "C", 0);
    for (size_t i = 0; i < COUNT(NUMBERS); i++) {
        for (int base = 0; base <= 16; base += 2) {
            wchar_t wide[80];
            mbstowcs(wide, NUMBERS[i], COUNT(wide));
            printf("strtol '%s' %d:", NUMBERS[i], base);
            PARSE_ALL(strto, char, NUMBERS[i]);
            PARSE_ALL(wcsto, wchar_t, wide);
            printf(" %ld\n", strtol(NUMBERS[i], NULL, base));
        }
    }
}

static int scan_by_list(int kind, void *source, const char *format, ...) {
    va_list list;
    va_start(list, format);
    int result = kind == 0   ? vsscanf(source, format, list)
                 : kind == 1 ? vfscanf(source, format, list)
                             : vscanf(format, list);
    va_end(list);
    return result;
}

static void scan_every_way(const char *text, const char *format) {
    printf("scanf '%s' '%s':", text, format);
    for (int way = 0; way < 6; way++) {
        long a[10] = {-1}, b[10] = {-1}, c[10] = {-1};
        FILE *stream = stdin = fmemopen((char *)text, strlen(text), "r");
        int result = way == 0   ? sscanf(text, format, a, b, c)
                     : way == 1 ? fscanf(stream, format, a, b, c)
                     : way == 2 ? scanf(format, a, b, c)
                                : scan_by_list(way - 3, way == 3 ? (void *)text : stream, format, a, b, c);
        printf(" %d/%lx/%lx/%lx/%d", result, *a, *b, *c, getc(stream));
        fclose(stream);
    }
    putchar('\n');
}

static void scanning(void) {
    const char *formats[] = {"%i%n", "%li %i", "%b%n", "%llb", "%hhi%hn", "%3i%s", "%1i%c", "%2b%n",
                             "%*i%n%d", "%2$i %1$i", "%w16d%wf16u", "%w8i", "%w64b", "%w7d", "%d%i"};
    for (size_t i = 0; i < COUNT(NUMBERS); i++)
        for (size_t j = 0; j < COUNT(formats); j++) scan_every_way(NUMBERS[i], formats[j]);
    const char *texts[] = {"a=0b11, 5% ]i", "a=", "b=1", "a=1,", "a=1, 2.5% x", "a=1, 2 %"};
    for (size_t i = 0; i < COUNT(texts); i++) {
        scan_every_way(texts[i], "a=%i, %f%% %[]%i]");
        scan_every_way(texts[i], "%[^=]=%d, %n");
    }
}

#define STATUS(Type, call)                                                             \
    do {                                                                               \
        struct Type status = {0};                                                      \
        SHOW(call);                                                                    \
        printf("  %o %ld %ld\n", status.st_mode, status.st_size, status.st_mtime);     \
    } while (0)

static void files(void) {
    char folder[] = "probe-XXXXXX";
    if (!mkdtemp(folder) || chdir(folder)) abort();
    int file = open("file", O_CREAT | O_RDWR, 0600), here = open(".", O_RDONLY);
    if (ftruncate(file, 5L << 30) || symlink("file", "link")) abort();
    SHOW(mknod("fifo", S_IFIFO | 0600, 0));
    SHOW(mknod("fifo", S_IFIFO | 0600, 0));
    SHOW(mknodat(here, "pipe", S_IFIFO | 0400, 0));
    const char *names[] = {"file", "link", "fifo", "pipe", "missing"};
    for (size_t i = 0; i < COUNT(names); i++) {
        utimensat(here, names[i], (struct timespec[]){{7, 0}, {9, 0}}, AT_SYMLINK_NOFOLLOW);
        STATUS(stat, stat(names[i], &status));
        STATUS(stat64, stat64(names[i], &status));
        STATUS(stat, lstat(names[i], &status));
        STATUS(stat64, lstat64(names[i], &status));
        STATUS(stat, fstatat(here, names[i], &status, AT_SYMLINK_NOFOLLOW));
        STATUS(stat64, fstatat64(here, names[i], &status, 0));
    }
    STATUS(stat, fstat(file, &status));
    STATUS(stat64, fstat64(-1, &status));
    unlink("file");
    char entries[1024];
    SHOW(getdents64(here, entries, sizeof entries));

    for (int number = 50; number < 55; number++) dup2(file, number);
    SHOW(close_range(50, 51, 0));
    closefrom(53);
    for (int number = 50; number < 55; number++) SHOW(fcntl(number, F_GETFD));
}

static volatile sig_atomic_t caught;
static void count_signal(int number) { caught += number; }
static void *do_nothing(void *argument) { return argument; }

static void processes(void) {
    unsigned cpu = -1;
    SHOW(getcpu(&cpu, NULL) || cpu > 1 << 16);
    SHOW(gettid() - getpid());
    signal(SIGUSR1, count_signal);
    SHOW(tgkill(getpid(), gettid(), SIGUSR1));
    SHOW(pthread_kill(pthread_self(), SIGUSR1));
    SHOW(pthread_kill(pthread_self(), 999));
    int self = pidfd_open(getpid(), 0);
    SHOW(self > 0);
    SHOW(pidfd_send_signal(self, SIGUSR1, NULL, 0));
    SHOW(pidfd_getfd(self, 999, 0));
    SHOW(caught);
    char *argv[] = {"sh", "-c", "exit 3", NULL};
    SHOW(IN_CHILD(execveat(AT_FDCWD, "/bin/sh", argv, argv + 3, 0)));

    int epoll = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLOUT};
    sigset_t signals;
    sigemptyset(&signals);
    SHOW(epoll_pwait2(epoll, &event, 1, &(struct timespec){0, 1000}, &signals));

    pthread_t thread;
    pthread_create(&thread, NULL, do_nothing, NULL);
    SHOW(__libc_single_threaded);
    usleep(50000);
    SHOW(pthread_kill(thread, 0));
    SHOW(pthread_clockjoin_np(thread, NULL, CLOCK_MONOTONIC, NULL));

    struct dl_find_object found;
    Dl_info file;
    dladdr(do_nothing, &file);
    SHOW(_dl_find_object(do_nothing, &found));
    SHOW(found.dlfo_map_start == file.dli_fbase && (void *)&caught < found.dlfo_map_end);
    SHOW(found.dlfo_link_map == _r_debug.r_map);
    SHOW((char *)found.dlfo_eh_frame - (char *)file.dli_fbase);
    SHOW(_dl_find_object(&found, &found));
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static sem_t held, finished;

static void *hold_locks(void *argument) {
    pthread_mutex_lock(&mutex), pthread_rwlock_wrlock(&rwlock);
    sem_post(&held), sem_wait(&finished);
    pthread_mutex_unlock(&mutex), pthread_rwlock_unlock(&rwlock);
    return argument;
}

static double seconds_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

#define TIMED(call)                                                       \
    do {                                                                  \
        double end = seconds_on(clock) + 0.005;                           \
        struct timespec deadline = {end, (end - (time_t)end) * 1e9};      \
        SHOW(call);                                                       \
        if (clock <= CLOCK_MONOTONIC) SHOW(seconds_on(clock) > end - 1e-5); \
    } while (0)

/* A condition may wake early, so its caller waits in a loop. */
static int wait_for(pthread_cond_t *condition, clockid_t clock, struct timespec *deadline) {
    pthread_mutex_t own = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&own);
    int error;
    while (!(error = pthread_cond_clockwait(condition, &own, clock, deadline))) continue;
    return error;
}

static void waiting(void) {
    pthread_t holder;
    sem_init(&held, 0, 0), sem_init(&finished, 0, 0);
    pthread_create(&holder, NULL, hold_locks, (void *)7);
    sem_wait(&held);
    pthread_cond_t by_real_time = PTHREAD_COND_INITIALIZER, by_monotonic;
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&by_monotonic, &attributes);
    for (clockid_t clock = CLOCK_REALTIME; clock <= CLOCK_PROCESS_CPUTIME_ID; clock++) {
        TIMED(pthread_mutex_clocklock(&mutex, clock, &deadline));
        TIMED(pthread_rwlock_clockrdlock(&rwlock, clock, &deadline));
        TIMED(pthread_rwlock_clockwrlock(&rwlock, clock, &deadline));
        TIMED(sem_clockwait(&held, clock, &deadline));
        TIMED(pthread_clockjoin_np(holder, NULL, clock, &deadline));
        TIMED(wait_for(&by_real_time, clock, &deadline));
        TIMED(wait_for(&by_monotonic, clock, &deadline));
    }
    struct timespec invalid = {0, -1}, past = {-5, 0}, never = {INT64_MAX, 0};
    SHOW(pthread_mutex_clocklock(&mutex, CLOCK_MONOTONIC, &invalid));
    SHOW(wait_for(&by_real_time, CLOCK_MONOTONIC, &invalid));
    SHOW(wait_for(&by_real_time, CLOCK_MONOTONIC, &past));
    sem_post(&finished);
    void *returned;
    SHOW(pthread_mutex_clocklock(&mutex, CLOCK_MONOTONIC, &never));
    SHOW(pthread_rwlock_clockrdlock(&rwlock, CLOCK_MONOTONIC, &never));
    SHOW(pthread_clockjoin_np(holder, &returned, CLOCK_MONOTONIC, &never));
    SHOW(returned);
    SHOW(timespec_getres(&past, TIME_UTC));
    SHOW(past.tv_nsec);
    SHOW(timespec_getres(NULL, 99));
}

static void memory(void) {
    for (size_t size = 0; size <= 8; size++) {
        char text[4][16] = {"abc", "abc", "abc", "abc"};
        SHOW(strlcpy(text[0], "wxyz", size));
        SHOW(strlcat(text[1], "wxyz", size));
        SHOW(__strlcpy_chk(text[2], "wxyz", size, 16));
        SHOW(__strlcat_chk(text[3], "wxyz", size, 16));
        printf("%s %s %s %s\n", text[0], text[1], text[2], text[3]);
        SHOW(!__memcmpeq("abcdefgh", "abcdEfgh", size));
    }
    char text[64] = "", address[16];
    puts(memset_explicit(text, 'x', 4));
    puts(__memset_explicit_chk(text, 'y', 2, 64));
    SHOW(__inet_pton_chk(AF_INET6, "::1:2", address, 16));
    puts(__inet_ntop_chk(AF_INET6, address, text, 64, 64));
    SHOW(IN_CHILD(__strlcpy_chk(text, "", 9, 8)));
    SHOW(IN_CHILD(__strlcat_chk(text, "", 9, 8)));
    SHOW(IN_CHILD(__memset_explicit_chk(text, 0, 9, 8)));
    SHOW(IN_CHILD(__inet_pton_chk(AF_INET6, "::1", address, 15)));
    SHOW(IN_CHILD(__inet_pton_chk(AF_INET, "127.0.0.1", address, 3)));
    SHOW(IN_CHILD(__inet_ntop_chk(AF_INET6, address, text, 64, 63)));

    struct mallinfo2 before = mallinfo2();
    void *volatile small = malloc(50000), *volatile large = malloc(3L << 30);
    struct mallinfo2 after = mallinfo2();
    SHOW((after.uordblks - before.uordblks) / 1000);
    SHOW((after.hblkhd - before.hblkhd) >> 20);
    free(small), free(large);
}

/* By chance, one of these lines would differ in fewer than one run in a billion. */
static void randomness(void) {
    unsigned char bytes[1 << 16] = {0};
    arc4random_buf(bytes, sizeof bytes);
    long sum = 0, low = 0, seen = 0;
    for (size_t i = 0; i < sizeof bytes; i++) sum += bytes[i];
    uint32_t bits = 0;
    for (int i = 0; i < 4000; i++) {
        bits |= arc4random();
        seen |= 1L << arc4random_uniform(7);
        low += arc4random_uniform(3U << 30) < 1U << 30;
    }
    SHOW(labs(sum / (long)sizeof bytes - 127) < 4);
    SHOW(bits);
    SHOW(seen);
    SHOW(labs(low - 1333) < 200);
    SHOW(arc4random_uniform(0) + arc4random_uniform(1));
}

static void terminals(void) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    const speed_t rates[] = {50, 9600, 38400, 115200, 4000000};
    for (size_t i = 0; i < COUNT(rates); i++) {
        struct termios settings = {0};
        tcgetattr(terminal, &settings);
        SHOW(i % 2 ? cfsetspeed(&settings, rates[i])
                   : cfsetispeed(&settings, rates[i]) + cfsetospeed(&settings, rates[i]));
        if (tcsetattr(terminal, TCSANOW, &settings) == 0) tcgetattr(terminal, &settings);
        SHOW(cfgetispeed(&settings));
        SHOW(cfgetospeed(&settings));
    }
}

/* These are rebound, not supplied. An older glibc may round the last bit differently. */
static void mathematics(void) {
    const volatile double values[] = {-1000, -1.5, 0, 0.5, 3, 1000, INFINITY};
#define MATH(call) (errno = 0, result = (call), printf(" %.5g/%d", isnan(result) ? NAN : result, errno))
    for (size_t i = 0; i < COUNT(values); i++) {
        double x = values[i], result;
        MATH(exp(x)), MATH(exp2(x)), MATH(exp10(x)), MATH(log(x)), MATH(log2(x)), MATH(pow(x, 2.5));
        MATH(fmod(x, 2)), MATH(remainder(7, x)), MATH(hypot(x, 4)), MATH(sqrtf(x)), MATH(acosf(x));
        MATH(atan2f(x, 2)), MATH(coshf(x)), MATH(log10f(x)), MATH(lgammaf(x)), MATH(atanhf(x));
        putchar('\n');
    }
}

int main(void) {
    integers(), scanning(), memory(), files(), processes(), waiting(), randomness();
    terminals(), mathematics();
    return 0;
}

/* Strings and memory, with the forms that _FORTIFY_SOURCE calls when it knows a buffer's size. */
#include <arpa/inet.h>
#include <malloc.h>
#include <string.h>

#include "compat.h"

size_t compat_strlcpy(char *destination, const char *source, size_t size) {
    size_t length = strlen(source);
    if (size) *(char *)mempcpy(destination, source, length < size ? length : size - 1) = '\0';
    return length;
}
SUPPLY(strlcpy);

size_t compat_strlcat(char *destination, const char *source, size_t size) {
    size_t used = size ? strnlen(destination, size) : 0;
    return used + compat_strlcpy(destination + used, source, size - used);
}
SUPPLY(strlcat);

size_t compat___strlcpy_chk(char *destination, const char *source, size_t size, size_t capacity) {
    if (size > capacity) __chk_fail();
    return compat_strlcpy(destination, source, size);
}
SUPPLY(__strlcpy_chk);

size_t compat___strlcat_chk(char *destination, const char *source, size_t size, size_t capacity) {
    if (size > capacity) __chk_fail();
    return compat_strlcat(destination, source, size);
}
SUPPLY(__strlcat_chk);

int compat___memcmpeq(const void *first, const void *second, size_t size) {
    return memcmp(first, second, size);
}
SUPPLY(__memcmpeq);

void *compat_memset_explicit(void *memory, int byte, size_t size) {
    memset(memory, byte, size);
    __asm__ volatile("" : : "r"(memory) : "memory"); /* the compiler may not drop the memset */
    return memory;
}
SUPPLY(memset_explicit);

void *compat___memset_explicit_chk(void *memory, int byte, size_t size, size_t capacity) {
    if (size > capacity) __chk_fail();
    return compat_memset_explicit(memory, byte, size);
}
SUPPLY(__memset_explicit_chk);

const char *compat___inet_ntop_chk(int family, const void *address, char *text, socklen_t size,
                                   size_t capacity) {
    if (size > capacity) __chk_fail();
    return inet_ntop(family, address, text, size);
}
SUPPLY(__inet_ntop_chk);

int compat___inet_pton_chk(int family, const char *text, void *address, size_t capacity) {
    if (family == AF_INET && capacity < sizeof(struct in_addr)) __chk_fail();
    if (family == AF_INET6 && capacity < sizeof(struct in6_addr)) __chk_fail();
    return inet_pton(family, text, address);
}
SUPPLY(__inet_pton_chk);

/* glibc's struct mallinfo2: the fields of struct mallinfo, each widened from int. */
struct heap_counts {
    size_t arena, ordblks, smblks, hblks, hblkhd, usmblks, fsmblks, uordblks, fordblks, keepcost;
};

struct heap_counts compat_mallinfo2(void);
FIND_IN_SYSTEM(mallinfo2, "GLIBC_2.33")

struct heap_counts compat_mallinfo2(void) {
    if (system_mallinfo2) return system_mallinfo2();
    struct mallinfo old = mallinfo();
    return (struct heap_counts){
        (unsigned)old.arena,   (unsigned)old.ordblks,  (unsigned)old.smblks,
        (unsigned)old.hblks,   (unsigned)old.hblkhd,   (unsigned)old.usmblks,
        (unsigned)old.fsmblks, (unsigned)old.uordblks, (unsigned)old.fordblks,
        (unsigned)old.keepcost,
    };
}
SUPPLY(mallinfo2);

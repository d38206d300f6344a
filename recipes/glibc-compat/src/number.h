/* An integer that is being read digit by digit, with strtol's rules for one that is too large. */
#pragma once

#include <errno.h>
#include <limits.h>
#include <stdbool.h>

struct number {
    unsigned long magnitude;
    bool is_negative, has_overflowed;
};

static inline void add_digit(struct number *number, unsigned digit, unsigned base) {
    number->has_overflowed |= __builtin_mul_overflow(number->magnitude, base, &number->magnitude);
    number->has_overflowed |= __builtin_add_overflow(number->magnitude, digit, &number->magnitude);
}

static inline unsigned long unsigned_value(struct number number) {
    if (!number.has_overflowed) return number.is_negative ? -number.magnitude : number.magnitude;
    errno = ERANGE;
    return ULONG_MAX;
}

static inline long signed_value(struct number number) {
    unsigned long largest = (unsigned long)LONG_MAX + number.is_negative;
    if (!number.has_overflowed && number.magnitude <= largest) return unsigned_value(number);
    errno = ERANGE;
    return number.is_negative ? LONG_MIN : LONG_MAX;
}

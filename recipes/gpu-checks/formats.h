/* The formats in which a GPU stores numbers, converted to and from the CPU's doubles. */
#pragma once
#include <stdint.h>

#include "check.h"

enum format { HALF, BFLOAT16, FLOAT, DOUBLE, INT8, INT32 };

static inline size_t bytes_of(enum format format) {
    return format == INT8 ? 1 : format <= BFLOAT16 ? 2 : format == DOUBLE ? 8 : 4;
}

union number {
    double whole; /* The widest comes first, because {0} need clear no more than the first. */
    int8_t int8;
    int32_t int32;
    uint16_t halves[2];
    float single;
};

/* `value` must be exact in `format`, as the results of sample() are. */
static inline union number encode(double value, enum format format) {
    union number number = {0};
    int exponent;
    double fraction = frexp(fabs(value), &exponent);
    switch (format) {
    case HALF:
        if (value != 0)
            number.halves[0] = (value < 0) << 15 | (exponent + 14) << 10 |
                               ((int)(fraction * 2048) & 1023);
        break;
    case BFLOAT16:
        number.single = value;
        number.halves[0] = number.halves[1];
        break;
    case FLOAT: number.single = value; break;
    case DOUBLE: number.whole = value; break;
    case INT8: number.int8 = value; break;
    case INT32: number.int32 = value; break;
    }
    return number;
}

static inline double decode_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? NAN
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static inline double decode(union number number, enum format format) {
    switch (format) {
    case HALF: return decode_half(number.halves[0]);
    case BFLOAT16:
        number.halves[1] = number.halves[0];
        number.halves[0] = 0;
        return number.single;
    case FLOAT: return number.single;
    case DOUBLE: return number.whole;
    case INT8: return number.int8;
    default: return number.int32;
    }
}

static inline void *to_gpu_as(enum format format, const double *values, size_t count) {
    size_t size = bytes_of(format);
    char *stored = (char *)malloc(count * size);
    for (size_t i = 0; i < count; i++) {
        union number number = encode(values[i], format);
        memcpy(stored + i * size, &number, size);
    }
    void *copy = to_gpu(stored, count * size);
    free(stored);
    return copy;
}

static inline void from_gpu_as(enum format format, double *values, const void *copy, size_t count) {
    size_t size = bytes_of(format);
    char *stored = (char *)malloc(count * size);
    from_gpu(stored, copy, count * size);
    for (size_t i = 0; i < count; i++) {
        union number number = {0};
        memcpy(&number, stored + i * size, size);
        values[i] = decode(number, format);
    }
    free(stored);
}

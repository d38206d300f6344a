/* Small dense matrices, stored by columns, and what the CPU computes from them. */
#pragma once
#include "check.h"

static inline void fill(double *values, int count) {
    for (int i = 0; i < count; i++) values[i] = sample();
}

/* The diagonal dominates, so that a factorisation exchanges no rows. */
static inline void fill_dominant(double *a, int n) {
    fill(a, n * n);
    for (int i = 0; i < n; i++) a[i + i * n] = n + 1;
}

static inline void multiply(const double *a, const double *b, double *product, int n) {
    for (int column = 0; column < n; column++)
        for (int row = 0; row < n; row++) {
            double sum = 0;
            for (int k = 0; k < n; k++) sum += a[row + k * n] * b[k + column * n];
            product[row + column * n] = sum;
        }
}

/* Overwrites a dominant matrix with its factors L and U, as LAPACK stores them. */
static inline void factorise(double *a, int n) {
    for (int k = 0; k < n; k++)
        for (int row = k + 1; row < n; row++) {
            a[row + k * n] /= a[k + k * n];
            for (int column = k + 1; column < n; column++)
                a[row + column * n] -= a[row + k * n] * a[k + column * n];
        }
}

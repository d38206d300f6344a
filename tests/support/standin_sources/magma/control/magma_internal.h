#ifndef MAGMA_INTERNAL_H
#define MAGMA_INTERNAL_H
#include "magma_v2.h"

struct magma_queue {
    hipStream_t stream;
};

#endif

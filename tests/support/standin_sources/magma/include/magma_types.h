/* A stand-in for MAGMA's types. Names and values are those that its callers rely on. */
#pragma once
#include "magma_config.h"

#ifndef __HIP_PLATFORM_AMD__
#define __HIP_PLATFORM_AMD__
#endif
#include <hip/hip_runtime.h>
#include <hip/hip_version.h>
#if HIP_VERSION_MAJOR == 5 && HIP_VERSION_MINOR < 2
#include <hipblas.h>
#include <hipsparse.h>
#else
#include <hipblas/hipblas.h>
#include <hipsparse/hipsparse.h>
#endif
#include <stddef.h>

#define MAGMA_VERSION_MAJOR 2
#define MAGMA_VERSION_MINOR 9
#define MAGMA_VERSION_MICRO 0

#define MAGMA_SUCCESS 0
#define MAGMA_ERR_NOT_SUPPORTED (-103)

typedef int magma_int_t;
typedef int magma_device_t;
typedef double *magmaDouble_ptr;
typedef const double *magmaDouble_const_ptr;
typedef struct magma_queue *magma_queue_t;

typedef enum { MagmaNoTrans = 111, MagmaTrans, MagmaConjTrans } magma_trans_t;
typedef enum { MagmaUpper = 121, MagmaLower } magma_uplo_t;
typedef enum { MagmaNoVec = 301, MagmaVec } magma_vec_t;

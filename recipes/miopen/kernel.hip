// Includes what MIOpen's dropout kernels take from outside the library, and in the same way.
#ifdef USES_ROCRAND
#define _GLIBCXX_MATH_H 1  // hiprtc has its own, which the C++ library's would clash with
#define ROCRAND_DETAIL_XORWOW_BM_NOT_IN_STATE
#include <rocrand/rocrand_xorwow.h>
#endif

extern "C" __global__ void draw(unsigned *numbers) {
#ifdef USES_ROCRAND
    rocrand_state_xorwow state;
    rocrand_init(1, threadIdx.x, 0, &state);
    numbers[threadIdx.x] = rocrand(&state);
#else
    numbers[threadIdx.x] = threadIdx.x;
#endif
}

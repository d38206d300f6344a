/* Calls MIOpen and prints what it answers, one line a result. The caller judges the numbers. */
#include <stdio.h>

/* Only C can be compiled for glibc 2.28, and miopen.h is not valid C. */
enum { miopenStatusSuccess = 0, miopenFloat = 1, miopenConvolution = 0 };
typedef struct Tensor *Tensor;
typedef struct Convolution *Convolution;
int miopenGetVersion(size_t *, size_t *, size_t *);
int miopenCreateTensorDescriptor(Tensor *);
int miopenSet4dTensorDescriptor(Tensor, int, int, int, int, int);
int miopenGetTensorDescriptor(Tensor, int *, int *, int *);
int miopenGetTensorNumBytes(Tensor, size_t *);
int miopenCreateConvolutionDescriptor(Convolution *);
int miopenInitConvolutionDescriptor(Convolution, int, int, int, int, int, int, int);
int miopenGetConvolutionForwardOutputDim(Convolution, Tensor, Tensor, int *, int *, int *, int *);

/* A failed call prints nothing more, so that the caller misses its answer. */
#define TRY(call) \
    if ((call) != miopenStatusSuccess) return 0

int main(void) {
    size_t major, minor, patch, bytes;
    TRY(miopenGetVersion(&major, &minor, &patch));
    printf("version %zu.%zu.%zu\n", major, minor, patch);

    int n, c, h, w, type, sides[4], strides[4];
    Tensor images, filters;
    TRY(miopenCreateTensorDescriptor(&images));
    TRY(miopenSet4dTensorDescriptor(images, miopenFloat, 2, 3, 32, 24));
    TRY(miopenGetTensorDescriptor(images, &type, sides, strides));
    TRY(miopenGetTensorNumBytes(images, &bytes));
    printf("tensor %d %d %d %d %zu\n", strides[0], strides[1], strides[2], strides[3], bytes);

    /* Eight 5x5 filters, with a padding of 1 and a stride of 2. */
    Convolution convolution;
    TRY(miopenCreateTensorDescriptor(&filters));
    TRY(miopenSet4dTensorDescriptor(filters, miopenFloat, 8, 3, 5, 5));
    TRY(miopenCreateConvolutionDescriptor(&convolution));
    TRY(miopenInitConvolutionDescriptor(convolution, miopenConvolution, 1, 1, 2, 2, 1, 1));
    TRY(miopenGetConvolutionForwardOutputDim(convolution, images, filters, &n, &c, &h, &w));
    printf("convolution %d %d %d %d\n", n, c, h, w);
    return 0;
}

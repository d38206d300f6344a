/* Calls MIOpen and prints what it answers, one line a result. The caller judges the numbers. */
#include <miopen/miopen.h>
#include <stdio.h>

/* A failed call prints nothing more, so that the caller misses its answer. */
#define TRY(call) \
    if ((call) != miopenStatusSuccess) return 0

int main() {
    size_t major, minor, patch, bytes;
    TRY(miopenGetVersion(&major, &minor, &patch));
    printf("version %zu.%zu.%zu\n", major, minor, patch);

    int n, c, h, w, sides[4], strides[4];
    miopenDataType_t type;
    miopenTensorDescriptor_t images, filters;
    TRY(miopenCreateTensorDescriptor(&images));
    TRY(miopenSet4dTensorDescriptor(images, miopenFloat, 2, 3, 32, 24));
    TRY(miopenGetTensorDescriptor(images, &type, sides, strides));
    TRY(miopenGetTensorNumBytes(images, &bytes));
    printf("tensor %d %d %d %d %zu\n", strides[0], strides[1], strides[2], strides[3], bytes);

    /* Eight 5x5 filters, with a padding of 1 and a stride of 2. */
    miopenConvolutionDescriptor_t convolution;
    TRY(miopenCreateTensorDescriptor(&filters));
    TRY(miopenSet4dTensorDescriptor(filters, miopenFloat, 8, 3, 5, 5));
    TRY(miopenCreateConvolutionDescriptor(&convolution));
    TRY(miopenInitConvolutionDescriptor(convolution, miopenConvolution, 1, 1, 2, 2, 1, 1));
    TRY(miopenGetConvolutionForwardOutputDim(convolution, images, filters, &n, &c, &h, &w));
    printf("convolution %d %d %d %d\n", n, c, h, w);
    return 0;
}

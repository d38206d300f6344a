// layers OPERATION [float|half|bf16]: runs one layer of a network with MIOpen, as PyTorch would,
// and compares each result with the CPU's.
#include <map>
#include <string>

#include "reference.h"
#include "tensor.h"

using namespace reference;

static const std::vector<int> IMAGES = {BATCH, CHANNELS, SIDE, SIDE};
static float one = 1, zero = 0;
static miopenHandle_t handle;
static format precision = FLOAT;

// The three passes each ask for a workspace, let MIOpen try its algorithms, and run the best.
struct Convolution {
    Tensor x{IMAGES, precision}, w{{FILTERS, CHANNELS, 3, 3}, precision};
    Tensor y{{BATCH, FILTERS, SIDE, SIDE}, precision};
    miopenConvolutionDescriptor_t layer;
    miopenConvAlgoPerf_t best;
    size_t bytes;
    int found;

    Convolution() {
        REQUIRE(miopenCreateConvolutionDescriptor(&layer));
        REQUIRE(miopenInitConvolutionDescriptor(layer, miopenConvolution, 1, 1, 1, 1, 1, 1));
    }

    void forward() {
        REQUIRE(miopenConvolutionForwardGetWorkSpaceSize(handle, w.shape, x.shape, layer, y.shape, &bytes));
        void *space = zeroed_on_gpu(bytes);
        REQUIRE(miopenFindConvolutionForwardAlgorithm(handle, x.shape, x.data, w.shape, w.data, layer, y.shape,
                                                      y.data, 1, &found, &best, space, bytes, false));
        y.write(y.values);  // so that nothing is left of the algorithms that were only tried
        REQUIRE(miopenConvolutionForward(handle, &one, x.shape, x.data, w.shape, w.data, layer, best.fwd_algo,
                                         &zero, y.shape, y.data, space, bytes));
        y.expect(convolution(x.values, w.values));
    }

    void backward_data() {
        REQUIRE(miopenConvolutionBackwardDataGetWorkSpaceSize(handle, y.shape, w.shape, layer, x.shape, &bytes));
        void *space = zeroed_on_gpu(bytes);
        REQUIRE(miopenFindConvolutionBackwardDataAlgorithm(handle, y.shape, y.data, w.shape, w.data, layer, x.shape,
                                                           x.data, 1, &found, &best, space, bytes, false));
        x.write(x.values);
        REQUIRE(miopenConvolutionBackwardData(handle, &one, y.shape, y.data, w.shape, w.data, layer,
                                              best.bwd_data_algo, &zero, x.shape, x.data, space, bytes));
        x.expect(gradient([&](const Values &v) { return convolution(v, w.values); }, x.values, y.values));
    }

    void backward_weights() {
        REQUIRE(miopenConvolutionBackwardWeightsGetWorkSpaceSize(handle, y.shape, x.shape, layer, w.shape, &bytes));
        void *space = zeroed_on_gpu(bytes);
        REQUIRE(miopenFindConvolutionBackwardWeightsAlgorithm(handle, y.shape, y.data, x.shape, x.data, layer,
                                                              w.shape, w.data, 1, &found, &best, space, bytes, false));
        w.write(w.values);
        REQUIRE(miopenConvolutionBackwardWeights(handle, &one, y.shape, y.data, x.shape, x.data, layer,
                                                 best.bwd_weights_algo, &zero, w.shape, w.data, space, bytes));
        w.expect(gradient([&](const Values &v) { return convolution(x.values, v); }, w.values, y.values));
    }
};

static void check_batch_norm() {
    const std::vector<int> channels = {1, CHANNELS, 1, 1};
    Tensor x(IMAGES), y(IMAGES), dx(IMAGES), dy(IMAGES), scale(channels), bias(channels);
    Tensor dscale(channels), dbias(channels), mean(channels), inverse_deviation(channels);
    Tensor running_mean(channels), running_variance(channels);
    REQUIRE(miopenBatchNormalizationForwardTraining(
        handle, miopenBNSpatial, &one, &zero, x.shape, x.data, y.shape, y.data, scale.shape, scale.data, bias.data,
        0.1, running_mean.data, running_variance.data, EPSILON, mean.data, inverse_deviation.data));
    REQUIRE(miopenBatchNormalizationBackward(
        handle, miopenBNSpatial, &one, &zero, &one, &zero, x.shape, x.data, dy.shape, dy.data, dx.shape, dx.data,
        scale.shape, scale.data, dscale.data, dbias.data, EPSILON, mean.data, inverse_deviation.data));
    Function of_x = [&](const Values &v) { return batch_norm(v, scale.values, bias.values); };
    Function of_scale = [&](const Values &v) { return batch_norm(x.values, v, bias.values); };
    y.expect(of_x(x.values));
    dx.expect(gradient(of_x, x.values, dy.values));
    dscale.expect(gradient(of_scale, scale.values, dy.values));
}

static void check_pooling() {
    const std::vector<int> pooled = {BATCH, CHANNELS, SIDE / 2, SIDE / 2};
    Tensor x(IMAGES), dx(IMAGES), y(pooled), dy(pooled);
    Values distinct = x.values;  // a tie would leave open where the gradient goes
    for (size_t i = 0; i < distinct.size(); i++) distinct[i] += i % PIXELS / 256.0;
    x.write(distinct);

    miopenPoolingDescriptor_t layer;
    size_t bytes;
    REQUIRE(miopenCreatePoolingDescriptor(&layer));
    REQUIRE(miopenSet2dPoolingDescriptor(layer, miopenPoolingMax, 2, 2, 0, 0, 2, 2));
    REQUIRE(miopenPoolingGetWorkSpaceSizeV2(layer, y.shape, &bytes));
    void *space = zeroed_on_gpu(bytes);
    REQUIRE(miopenPoolingForward(handle, layer, &one, x.shape, x.data, &zero, y.shape, y.data, true, space, bytes));
    REQUIRE(miopenPoolingBackward(handle, layer, &one, y.shape, y.data, dy.shape, dy.data, x.shape, x.data, &zero,
                                  dx.shape, dx.data, space));
    y.expect(max_pooling(x.values));
    dx.expect(gradient(max_pooling, x.values, dy.values));
}

static void check_softmax() {
    Tensor x(IMAGES), y(IMAGES), dx(IMAGES), dy(IMAGES);
    REQUIRE(miopenSoftmaxForward_V2(handle, &one, x.shape, x.data, &zero, y.shape, y.data, MIOPEN_SOFTMAX_ACCURATE,
                                    MIOPEN_SOFTMAX_MODE_CHANNEL));
    REQUIRE(miopenSoftmaxBackward_V2(handle, &one, y.shape, y.data, dy.shape, dy.data, &zero, dx.shape, dx.data,
                                     MIOPEN_SOFTMAX_ACCURATE, MIOPEN_SOFTMAX_MODE_CHANNEL));
    y.expect(softmax(x.values));
    dx.expect(gradient(softmax, x.values, dy.values));
}

// Which values are dropped is MIOpen's choice. It must drop about half, double the others, and
// drop the same ones on the way back.
static void check_dropout() {
    Tensor x(IMAGES), y(IMAGES), dx(IMAGES), dy(IMAGES);
    x.write(Values(x.values.size(), 1));
    miopenDropoutDescriptor_t layer;
    size_t state_bytes, mask_bytes;
    REQUIRE(miopenCreateDropoutDescriptor(&layer));
    REQUIRE(miopenDropoutGetStatesSize(handle, &state_bytes));
    REQUIRE(miopenDropoutGetReserveSpaceSize(x.shape, &mask_bytes));
    REQUIRE(miopenSetDropoutDescriptor(layer, handle, 0.5, zeroed_on_gpu(state_bytes), state_bytes, 1, false, false,
                                       MIOPEN_RNG_PSEUDO_XORWOW));
    void *mask = zeroed_on_gpu(mask_bytes);
    REQUIRE(miopenDropoutForward(handle, layer, x.shape, x.shape, x.data, y.shape, y.data, mask, mask_bytes));
    REQUIRE(miopenDropoutBackward(handle, layer, x.shape, dy.shape, dy.data, dx.shape, dx.data, mask, mask_bytes));

    Values factors = y.read(), gradients = dy.values;
    double kept = 0;
    for (size_t i = 0; i < factors.size(); i++) {
        factors[i] = 2 * (factors[i] != 0);
        gradients[i] *= factors[i];
        kept += factors[i] / 2 / factors.size();
    }
    y.expect(factors);
    dx.expect(gradients);
    printf("difference %g\n", std::max(0.0, std::fabs(kept - 0.5) - 0.15));  // five standard deviations
}

static void check_lstm() {
    Tensor x({STEPS, BATCH, FEATURES}), dx({STEPS, BATCH, FEATURES});
    Tensor y({STEPS, BATCH, HIDDEN}), dy({STEPS, BATCH, HIDDEN});
    const Tensor input({BATCH, FEATURES}), output({BATCH, HIDDEN}), state({1, BATCH, HIDDEN}), part({1});
    std::vector<miopenTensorDescriptor_t> xs(STEPS, input.shape), ys(STEPS, output.shape);
    const miopenTensorDescriptor_t h = state.shape;

    miopenRNNDescriptor_t layer;
    size_t weight_bytes, space_bytes, reserve_bytes;
    REQUIRE(miopenCreateRNNDescriptor(&layer));
    REQUIRE(miopenSetRNNDescriptor(layer, HIDDEN, 1, miopenRNNlinear, miopenRNNunidirection, miopenLSTM,
                                   miopenRNNwithBias, miopenRNNdefault, miopenFloat));
    REQUIRE(miopenGetRNNParamsSize(handle, layer, input.shape, &weight_bytes, miopenFloat));
    REQUIRE(miopenGetRNNWorkspaceSize(handle, layer, STEPS, xs.data(), &space_bytes));
    REQUIRE(miopenGetRNNTrainingReserveSize(handle, layer, STEPS, xs.data(), &reserve_bytes));
    Tensor w({int(weight_bytes / sizeof(float))}), dw({int(w.values.size())});
    dw.write(Values(dw.values.size()));
    REQUIRE(miopenGetRNNParamsDescriptor(handle, layer, input.shape, w.shape, miopenFloat));
    LstmLayout layout;
    for (int i = 0; i < 8; i++) {
        REQUIRE(miopenGetRNNLayerParamOffset(layer, 0, input.shape, i, part.shape, &layout.matrix[i]));
        REQUIRE(miopenGetRNNLayerBiasOffset(layer, 0, input.shape, i, part.shape, &layout.bias[i]));
    }

    // A state that is null counts as zero where it is read, and is left out where it is written.
    void *space = zeroed_on_gpu(space_bytes), *reserve = zeroed_on_gpu(reserve_bytes);
    REQUIRE(miopenRNNForwardTraining(handle, layer, STEPS, xs.data(), x.data, h, nullptr, h, nullptr, w.shape, w.data,
                                     ys.data(), y.data, h, nullptr, h, nullptr, space, space_bytes, reserve,
                                     reserve_bytes));
    REQUIRE(miopenRNNBackwardData(handle, layer, STEPS, ys.data(), y.data, ys.data(), dy.data, h, nullptr, h, nullptr,
                                  w.shape, w.data, h, nullptr, h, nullptr, xs.data(), dx.data, h, nullptr, h, nullptr,
                                  space, space_bytes, reserve, reserve_bytes));
    REQUIRE(miopenRNNBackwardWeights(handle, layer, STEPS, xs.data(), x.data, h, nullptr, ys.data(), y.data, w.shape,
                                     dw.data, space, space_bytes, reserve, reserve_bytes));
    y.expect(lstm(x.values, w.values, layout));
    dx.expect(gradient([&](const Values &v) { return lstm(v, w.values, layout); }, x.values, dy.values));
    dw.expect(gradient([&](const Values &v) { return lstm(x.values, v, layout); }, w.values, dy.values));
}

int main(int argc, char **argv) {
    const std::map<std::string, format> precisions = {{"float", FLOAT}, {"half", HALF}, {"bf16", BFLOAT16}};
    const std::map<std::string, void (*)()> operations = {
        {"forward", [] { Convolution().forward(); }},
        {"backward-data", [] { Convolution().backward_data(); }},
        {"backward-weights", [] { Convolution().backward_weights(); }},
        {"batch-norm", check_batch_norm},
        {"pooling", check_pooling},
        {"softmax", check_softmax},
        {"dropout", check_dropout},
        {"lstm", check_lstm},
    };
    if (argc < 2) return 2;
    if (argc > 2) precision = precisions.at(argv[2]);
    REQUIRE(miopenCreate(&handle));
    operations.at(argv[1])();
    REQUIRE(miopenDestroy(handle));
}

// The forward passes, on the CPU. Images are laid out as batch, channel, row, column.
#pragma once
#include <algorithm>
#include <cmath>
#include <vector>

namespace reference {

typedef std::vector<double> Values;

const int BATCH = 2, CHANNELS = 4, SIDE = 6, FILTERS = 4, PIXELS = SIDE * SIDE;
const int STEPS = 3, FEATURES = 4, HIDDEN = 4;
const double EPSILON = 1e-5;

// The filters are 3 x 3, and the images are padded by 1.
inline Values convolution(const Values &x, const Values &w) {
    Values y(BATCH * FILTERS * PIXELS);
    for (size_t i = 0; i < y.size(); i++) {
        const int image = i / PIXELS / FILTERS, filter = i / PIXELS % FILTERS;
        for (int tap = 0; tap < CHANNELS * 9; tap++) {
            const int row = int(i % PIXELS) / SIDE + tap % 9 / 3 - 1, column = int(i % SIDE) + tap % 3 - 1;
            if (row < 0 || row >= SIDE || column < 0 || column >= SIDE) continue;
            const int pixel = (image * CHANNELS + tap / 9) * PIXELS + row * SIDE + column;
            y[i] += x[pixel] * w[filter * CHANNELS * 9 + tap];
        }
    }
    return y;
}

inline Values batch_norm(const Values &x, const Values &scale, const Values &bias) {
    Values mean(CHANNELS), squares(CHANNELS), y(x.size());
    for (size_t i = 0; i < x.size(); i++) {
        mean[i / PIXELS % CHANNELS] += x[i] / (BATCH * PIXELS);
        squares[i / PIXELS % CHANNELS] += x[i] * x[i] / (BATCH * PIXELS);
    }
    for (size_t i = 0; i < x.size(); i++) {
        const int c = i / PIXELS % CHANNELS;
        y[i] = scale[c] * (x[i] - mean[c]) / std::sqrt(squares[c] - mean[c] * mean[c] + EPSILON) + bias[c];
    }
    return y;
}

// The windows are 2 x 2, and do not overlap.
inline Values max_pooling(const Values &x) {
    Values y(x.size() / 4, -INFINITY);
    for (size_t i = 0; i < x.size(); i++) {
        double &largest = y[i / SIDE / 2 * (SIDE / 2) + i % SIDE / 2];
        largest = std::max(largest, x[i]);
    }
    return y;
}

// It is taken over the channels of each pixel.
inline Values softmax(const Values &x) {
    Values sums(BATCH * PIXELS), y(x.size());
    auto pixel = [](size_t i) { return i / PIXELS / CHANNELS * PIXELS + i % PIXELS; };
    for (size_t i = 0; i < x.size(); i++) sums[pixel(i)] += std::exp(x[i]);
    for (size_t i = 0; i < x.size(); i++) y[i] = std::exp(x[i]) / sums[pixel(i)];
    return y;
}

// Where each part of an LSTM lies among its weights. Parts 0 to 3 take the input and 4 to 7 the
// hidden state, for the input, forget, output and cell gates in turn.
struct LstmLayout {
    size_t matrix[8], bias[8];
};

// `x` is laid out as step, batch, feature. The states start at zero.
inline Values lstm(const Values &x, const Values &w, const LstmLayout &layout) {
    Values y(STEPS * BATCH * HIDDEN), cells(BATCH * HIDDEN);
    auto sigmoid = [](double value) { return 1 / (1 + std::exp(-value)); };
    for (size_t i = 0; i < y.size(); i++) {
        const int row = i / HIDDEN, unit = i % HIDDEN;
        double gates[4];
        for (int g = 0; g < 4; g++) {
            gates[g] = w[layout.bias[g] + unit] + w[layout.bias[g + 4] + unit];
            for (int f = 0; f < FEATURES; f++)
                gates[g] += w[layout.matrix[g] + unit * FEATURES + f] * x[row * FEATURES + f];
            for (int h = 0; row >= BATCH && h < HIDDEN; h++)
                gates[g] += w[layout.matrix[g + 4] + unit * HIDDEN + h] * y[(row - BATCH) * HIDDEN + h];
        }
        double &cell = cells[i % cells.size()];
        cell = sigmoid(gates[1]) * cell + sigmoid(gates[0]) * std::tanh(gates[3]);
        y[i] = sigmoid(gates[2]) * std::tanh(cell);
    }
    return y;
}

}  // namespace reference

// A tensor on the GPU, and its comparison with what the CPU computes in double precision.
#pragma once
#include <miopen/miopen.h>

#include <functional>
#include <vector>

#include "formats.h"

typedef std::vector<double> Values;
typedef std::function<Values(const Values &)> Function;

inline Values samples(size_t count) {
    Values values(count);
    for (double &value : values) value = sample();
    return values;
}

inline void *zeroed_on_gpu(size_t bytes) {
    return to_gpu(std::vector<char>(bytes + 1).data(), bytes + 1);
}

class Tensor {
public:
    miopenTensorDescriptor_t shape;
    void *data;
    Values values;  // what it was last given; `read` returns what it holds now

    explicit Tensor(std::vector<int> sides, format stored = FLOAT) : stored(stored) {
        const miopenDataType_t type = stored == HALF ? miopenHalf : stored == BFLOAT16 ? miopenBFloat16 : miopenFloat;
        REQUIRE(miopenCreateTensorDescriptor(&shape));
        REQUIRE(miopenSetTensorDescriptor(shape, type, sides.size(), sides.data(), nullptr));
        size_t count = 1;
        for (int side : sides) count *= side;
        write(samples(count));
    }

    // The values must be exact in the tensor's type.
    void write(const Values &given) {
        values = given;
        data = to_gpu_as(stored, values.data(), values.size());
    }

    Values read() const {
        Values result(values.size());
        from_gpu_as(stored, result.data(), data, result.size());
        return result;
    }

    void expect(const Values &cpu) const { compare(read().data(), cpu.data(), cpu.size()); }

private:
    format stored;
};

// Returns what a backward pass must give for `input`, by central differences of the forward pass.
inline Values gradient(const Function &forward, Values input, const Values &output_gradient) {
    const double step = 1.0 / (1 << 14);
    Values result;
    for (double &value : input) {
        value += step;
        const Values above = forward(input);
        value -= 2 * step;
        const Values below = forward(input);
        value += step;
        double sum = 0;
        for (size_t i = 0; i < above.size(); i++) sum += (above[i] - below[i]) * output_gradient[i];
        result.push_back(sum / (2 * step));
    }
    return result;
}

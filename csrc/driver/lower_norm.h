// Softmax and normalisation: formulas that pass over their rows more than once.
#pragma once

#include <optional>

#include "csrc/driver/access.h"
#include "csrc/driver/driver.h"

namespace opal::driver {

using OptionalView = std::optional<View>;

void softmax(Driver& driver, const View& out, const View& input, int dim, bool logarithm);

/// The vectors have one entry for each index of dimension 1.
struct BatchNorm {
  OptionalView weight, bias, running_mean, running_variance;
  double momentum, epsilon;
};

void batch_norm_inference(Driver& driver, const View& out, const View& input,
                          const BatchNorm& norm);
/// Also moves the running statistics, if there are any.
void batch_norm_training(Driver& driver, const View& out, const View& mean,
                         const View& inverse_deviation, const View& input, const BatchNorm& norm);

}  // namespace opal::driver

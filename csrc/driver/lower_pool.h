// Pooling over the last one to three dimensions.
#pragma once

#include <optional>

#include "csrc/driver/driver.h"
#include "csrc/driver/window.h"

namespace opal::driver {

/// `indices`, if given, gets each maximum's row-major position in its input plane.
void max_pool(Driver& driver, const View& out, const View* indices, const View& input,
              const Window& window);

struct Averaging {
  bool count_padding;
  std::optional<std::int64_t> divisor;
};

void average_pool(Driver& driver, const View& out, const View& input, const Window& window,
                  const Averaging& averaging);

/// The windows follow from the sizes, as in PyTorch.
void adaptive_average_pool(Driver& driver, const View& out, const View& input, int spatial);

}  // namespace opal::driver

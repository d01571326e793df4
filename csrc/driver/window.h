// The geometry of a sliding window, for convolution and pooling.
#pragma once

#include "csrc/driver/access.h"

namespace opal::driver {

/// Each has an entry per spatial dimension.
struct Window {
  Dims size, stride, padding, dilation;

  int rank() const { return static_cast<int>(stride.size()); }

  /// The input index along spatial dimension `dim`, from the loops over positions and taps.
  Axis axis(int dim, int position, int tap) const {
    return {position, tap, stride[dim], dilation[dim], -padding[dim]};
  }
};

}  // namespace opal::driver

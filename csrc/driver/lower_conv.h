// Convolutions in one to three dimensions.
//
// A tile of the input is loaded once, with its halo and padding, and the engine walks the windows
// in the scratchpad: there is no im2col copy anywhere.
#pragma once

#include "csrc/driver/contraction.h"
#include "csrc/driver/window.h"

namespace opal::driver {

/// Operands have PyTorch's dimensions: [n, channels, spatial...] and [out, in / groups, taps...].
void convolution(Driver& driver, const View& out, const View& input, const View& weight,
                 const Window& window, std::int64_t groups, const Epilogue& epilogue = {});

}  // namespace opal::driver

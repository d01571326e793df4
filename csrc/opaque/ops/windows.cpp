#include "csrc/opaque/ops/windows.h"

#include <algorithm>
#include <stdexcept>

namespace opal::opaque {

driver::Window window_of(const Call& call, Dims size) {
  constexpr std::int64_t kLargest = 1 << 24;
  const int rank = static_cast<int>(size.size());
  driver::Window window{size,
                        call.integers("stride").empty() ? size : call.integers("stride", rank),
                        call.integers("padding", rank),
                        call.has("dilation") ? call.integers("dilation", rank) : Dims(rank, 1)};
  for (int dim = 0; dim < rank; ++dim) {
    call.validate(size[dim] > 0 && window.stride[dim] > 0 && window.padding[dim] >= 0 &&
                  window.dilation[dim] > 0);
    if (std::max({size[dim], window.stride[dim], window.padding[dim], window.dilation[dim]}) >
        kLargest) {
      throw std::length_error(
          "opal: a window's size, stride, padding and dilation are at most 2^24");
    }
  }
  return window;
}

Dims slid_sizes(const Call& call, const View& input, const driver::Window& window) {
  Dims sizes = input.sizes;
  for (int dim = 0; dim < window.rank(); ++dim) {
    std::int64_t& size = sizes[input.rank() - window.rank() + dim];
    const std::int64_t stride = window.stride[dim];
    const std::int64_t room = size + 2 * window.padding[dim] -
                              ((window.size[dim] - 1) * window.dilation[dim] + 1) +
                              (call.flag("ceil_mode") ? stride - 1 : 0);
    call.validate(size > 0 && room >= 0);
    // Rounding up never adds a window that starts in the padding behind.
    const bool excess =
        call.flag("ceil_mode") && room / stride * stride >= size + window.padding[dim];
    size = room / stride + (excess ? 0 : 1);
  }
  return sizes;
}

}  // namespace opal::opaque

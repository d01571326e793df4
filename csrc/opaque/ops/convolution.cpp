// Convolutions.
#include "csrc/driver/lower_conv.h"
#include "csrc/opaque/ops/windows.h"

namespace opal::opaque {
namespace {

using driver::Expr;

/// Channels last if the input or the weight is, as on the CPU.
std::span<const View> memory_format(const View& input, const View& weight) {
  for (const View* view : {&input, &weight}) {
    if (view->rank() > 3 && view->strides[1] == 1 && !view->is_contiguous()) return {view, 1};
  }
  return {};
}

driver::Epilogue add_bias(const Call& call, const View& out) {
  if (!call.has("bias")) return {};
  View bias = call.tensor("bias");
  call.validate(bias.sizes == Dims{out.sizes[1]} && bias.type == out.type);
  while (bias.rank() < out.rank() - 1) bias = bias.unsqueeze(1);
  return [bias](const Expr& sums, const auto& read) { return sums + read(bias); };
}

void convolution(Call& call) {
  const View input = call.tensor("input");
  const View weight = call.tensor("weight");
  const std::int64_t groups = call.integer("groups");
  if (call.flag("transposed")) call.fall_back("the device has no transposed convolution");
  call.validate(input.rank() >= 3 && input.rank() <= 5 && weight.rank() == input.rank() &&
                weight.type == input.type && groups > 0 && weight.numel() > 0 &&
                weight.sizes[0] % groups == 0 && weight.sizes[1] * groups == input.sizes[1]);
  if (!is_real(input.type)) call.fall_back("the array multiplies no integers but int8 into int32");

  const driver::Window window = window_of(call, {weight.sizes.begin() + 2, weight.sizes.end()});
  Dims sizes = slid_sizes(call, input, window);
  sizes[1] = weight.sizes[0];
  const View out = call.result(0, {sizes, input.type, memory_format(input, weight)});
  driver::convolution(call.driver(), out, input, weight, window, groups, add_bias(call, out));
}

const NativeOperators kOperators({
    {"convolution", convolution},
    {"_convolution", convolution},
});

}  // namespace
}  // namespace opal::opaque

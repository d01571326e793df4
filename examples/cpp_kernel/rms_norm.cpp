// RMS normalisation of a matrix's rows, in one pass over DRAM. run.py says how to build and run it.
#include <opal/kernel.h>

#include <algorithm>
#include <array>
#include <stdexcept>

namespace {

void rms_norm(opal::KernelBuilder& k, opal::KernelCall& call) {
  const opal::View x = call.tensor("x");
  const opal::View weight = call.tensor("weight");
  if (x.rank() != 2 || weight.sizes != opal::Dims{x.sizes[1]}) {
    throw std::invalid_argument("rms_norm takes x of shape [rows, width], and weight of [width]");
  }
  const opal::View out = call.result_like(x);
  if (x.numel() == 0) return;
  const std::int64_t rows = x.sizes[0];
  const std::int64_t width = x.sizes[1];

  const opal::Block gain = k.scratchpad("gain", {width});
  k.load(gain, weight);

  // Two tiles take turns, so that one moves while the other is computed on. They leave half of the
  // memory for the formula's intermediate values.
  const std::int64_t row_bytes = width * opal::bytes_of(gain.type());
  const std::int64_t fitting = k.free_bytes(opal::Space::scratchpad) / 4 / row_bytes;
  const std::int64_t step = std::clamp<std::int64_t>(fitting, 1, 16);
  const std::array tiles{k.scratchpad("even", {step, width}), k.scratchpad("odd", {step, width})};

  for (std::int64_t row = 0; row < rows; row += step) {
    const std::int64_t count = std::min(step, rows - row);
    const opal::Block tile = tiles[row / step % 2].slice(0, 0, count);
    k.load(tile, x.slice(0, row, count));
    k.compute(tile, tile * rsqrt(sum(square(tile)) / width + call.number("eps")) * gain);
    k.store(out.slice(0, row, count), tile);
  }
}

const opal::Kernel kRmsNorm("example::rms_norm(Tensor x, Tensor weight, float eps=1e-6) -> Tensor",
                            rms_norm);

}  // namespace

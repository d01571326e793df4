#include "csrc/driver/lower_conv.h"

#include "csrc/driver/nest.h"

namespace opal::driver {

void convolution(Driver& driver, const View& out, const View& input, const View& weight,
                 const Window& window, std::int64_t groups, const Epilogue& epilogue) {
  const int spatial = window.rank();
  Contraction contraction;
  const int image = contraction.add_loop(LoopRole::m, out.sizes[0]);
  const int group = contraction.add_loop(LoopRole::batch, groups);
  const int filter = contraction.add_loop(LoopRole::n, out.sizes[1] / groups);
  std::vector<int> out_loops{image, group, filter};
  for (int dim = 0; dim < spatial; ++dim) {
    out_loops.push_back(contraction.add_loop(LoopRole::m, out.sizes[2 + dim]));
  }
  const int channel = contraction.add_loop(LoopRole::k, weight.sizes[1]);
  std::vector<int> weight_loops{group, filter, channel};
  LoopMask taps = 0;
  contraction.a = {input.unflatten(1, groups), {{image}, {group}, {channel}}};
  for (int dim = 0; dim < spatial; ++dim) {
    const int tap = contraction.add_loop(LoopRole::tap, weight.sizes[2 + dim]);
    taps |= bit(tap);
    weight_loops.push_back(tap);
    contraction.a.axes.push_back(window.axis(dim, out_loops[3 + dim], tap));
  }
  contraction.b = Access::along(weight.unflatten(0, groups), weight_loops);
  driver.count_macs(product(contraction.extents));

  const auto per_output = [&](const View& view) {
    return Access::along(view.expand(out.sizes).unflatten(1, groups), out_loops);
  };
  const auto finish = [&](const Expr& sums) {
    return epilogue ? epilogue(sums, [&](const View& view) { return read(per_output(view)); })
                    : sums;
  };

  // With one input channel to a group, the array would use one column and a few rows.
  const bool depthwise = groups > 1 && weight.sizes[1] == 1;
  if (depthwise && driver.hardware().driver.depthwise == DepthwiseEngine::vector) {
    Nest nest(driver, contraction.extents, taps);
    nest.write({per_output(out), finish(sum(read(contraction.a) * read(contraction.b)))});
    nest.run();
    return;
  }
  contract(driver, std::move(contraction), per_output(out), finish);
}

}  // namespace opal::driver

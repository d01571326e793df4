#include "csrc/driver/lower_norm.h"

#include "csrc/driver/nest.h"

namespace opal::driver {
namespace {

Access per_channel(const View& view) { return Access::along(view, std::array{1}); }

Expr scale_and_shift(const Expr& x, const Expr& mean, const Expr& inverse_deviation,
                     const BatchNorm& norm) {
  const Expr scale =
      norm.weight ? inverse_deviation * read(per_channel(*norm.weight)) : inverse_deviation;
  const Expr bias = norm.bias ? read(per_channel(*norm.bias)) : 0;
  return x * scale + (mean.defined() ? bias - mean * scale : bias);
}

}  // namespace

void softmax(Driver& driver, const View& out, const View& input, int dim, bool logarithm) {
  Nest nest(driver, out.sizes, out.rank() > 0 ? bit(dim) : 0);
  const Expr x = nest.read(input);
  const Expr top = largest(x);
  const Expr exponential = exp(x - top);
  const Expr total = sum(exponential);
  nest.write(out, logarithm ? x - top - log(total) : exponential * (1 / total));
  nest.run();
}

void batch_norm_inference(Driver& driver, const View& out, const View& input,
                          const BatchNorm& norm) {
  Nest nest(driver, out.sizes);
  const Expr variance = read(per_channel(norm.running_variance.value()));
  nest.write(out, scale_and_shift(nest.read(input), read(per_channel(norm.running_mean.value())),
                                  rsqrt(variance + norm.epsilon), norm));
  nest.run();
}

void batch_norm_training(Driver& driver, const View& out, const View& mean,
                         const View& inverse_deviation, const View& input, const BatchNorm& norm) {
  Nest nest(driver, out.sizes, ~bit(1));
  const std::int64_t count = nest.reduced_points();
  const Expr x = nest.read(input);
  const Expr average = sum(x) / count;
  const Expr squares = sum(square(x - average));
  const Expr inverse = rsqrt(squares / count + norm.epsilon);
  nest.write(out, scale_and_shift(x - average, {}, inverse, norm));
  nest.write({per_channel(mean), average});
  nest.write({per_channel(inverse_deviation), inverse});
  const auto update = [&](const OptionalView& running, const Expr& value) {
    if (!running) return;
    const Access access = per_channel(*running);
    nest.write({access, value * norm.momentum + read(access) * (1 - norm.momentum)});
  };
  update(norm.running_mean, average);
  update(norm.running_variance, squares / (count - 1));
  nest.run();
}

}  // namespace opal::driver

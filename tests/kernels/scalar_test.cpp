// The kernels on a scalar type that is as unlike float as a policy allows.
#include "kernels/scalar_arithmetic.h"
#include "tests/kernels/fixture.h"

namespace opal::kernels {
namespace {

/// A dual number on the heap, with arithmetic and exp, and no order or conversion.
class Dual {
 public:
  explicit Dual(double value = 0, double slope = 0) : parts_{value, slope} {}
  double value() const { return parts_[0]; }
  double slope() const { return parts_[1]; }

  friend Dual operator+(const Dual& a, const Dual& b) {
    return Dual(a.value() + b.value(), a.slope() + b.slope());
  }
  friend Dual operator*(const Dual& a, const Dual& b) {
    return Dual(a.value() * b.value(), a.slope() * b.value() + a.value() * b.slope());
  }
  friend Dual operator-(const Dual& a, const Dual& b) { return a + Dual(-1) * b; }
  friend Dual operator/(const Dual& a, const Dual& b) {
    return a * Dual(1 / b.value(), -b.slope() / (b.value() * b.value()));
  }
  friend Dual exp(const Dual& a) { return Dual(std::exp(a.value())) * Dual(1, a.slope()); }

 private:
  std::vector<double> parts_;
};

struct DualHandles {
  using Real = Dual;
  using Accumulator = Dual;
  Dual load(Element handle) const { return table->at(handle); }
  Element store(const Dual& value) const {
    table->push_back(value);
    return static_cast<Element>(table->size() - 1);
  }
  std::shared_ptr<std::vector<Dual>> table = std::make_shared<std::vector<Dual>>(1);
};

TEST(ScalarType, DifferentiatesASmallNetwork) {
  const DualHandles policy;
  const ScalarArithmetic<DualHandles> kernels("dual", policy);
  constexpr double kX = 0.25;
  std::vector<Element> x{policy.store(Dual(kX, 1)), policy.store(Dual(1)), 0};

  std::vector<double> plain{1, 2, 9, -3, 0.5, 9};
  std::vector<Element> weights(6);
  const CopyLoop all{6, 4, 8};
  kernels.copy({address(weights.data()),
                address(plain.data()),
                Format::float32,
                Format::float64,
                {&all, 1}});

  std::vector<Element> hidden(2);
  const MatmulLoop n{2, 0, 12, 4};
  const MatmulLoop k{3, 4, 4, 0};
  kernels.matmul({address(x.data()),
                  address(weights.data()),
                  address(hidden.data()),
                  Format::float32,
                  {},
                  {},
                  {&n, 1},
                  {&k, 1},
                  true});

  Element sum = 0;
  const Operand input = row_of(hidden, Format::float32);
  Instruction instruction{find_function("sigmoid"), true, {0}};
  const VectorJob job{{1, 1, 1, 1, 2},   {address(&sum), 0, Format::float32, {}},
                      {&input, 1},       {},
                      {&instruction, 1}, kResult0,
                      Reduction::sum};
  kernels.vector(job);

  const double s = 1 / (1 + std::exp(-(kX + 2)));
  const double t = 1 / (1 + std::exp(-(-3 * kX + 0.5)));
  EXPECT_NEAR(policy.load(sum).value(), s + t, 1e-14);
  EXPECT_NEAR(policy.load(sum).slope(), s * (1 - s) - 3 * t * (1 - t), 1e-14);

  for (const char* missing : {"tanh", "maximum", "less"}) {
    instruction.function = find_function(missing);
    EXPECT_THROW(kernels.vector(job), UnsupportedFunction) << missing;
  }
}

}  // namespace
}  // namespace opal::kernels

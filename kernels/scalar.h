// What a float32 element means: the policy that all kernels are generic in.
//
// `Real` is what an element is computed in, and `Accumulator` what a matmul sums in. Both need a
// default constructor, an explicit one from double, explicit conversions to each other, and
// + - * /. They need not be trivially copyable. Comparisons, an explicit conversion to double and
// the functions of <cmath> (found by argument-dependent lookup) are optional: a job that needs a
// missing one throws UnsupportedFunction.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

namespace opal::kernels {

/// The four bytes of an element: an encoding or a handle. All-zero bits must load as zero.
using Element = std::uint32_t;

template <class Policy>
concept ScalarPolicy = requires(const Policy& policy, const typename Policy::Real& value) {
  typename Policy::Accumulator;
  { policy.load(Element{}) } -> std::convertible_to<typename Policy::Real>;
  { policy.store(value) } -> std::same_as<Element>;
};

struct Float32 {
  using Real = float;
  using Accumulator = float;
  static Real load(Element element) { return std::bit_cast<float>(element); }
  static Element store(Real value) { return std::bit_cast<Element>(value); }
};

/// Whether elements are their own values, so that kernels can compute on memory in place.
template <class Policy>
inline constexpr bool kInPlace = std::is_same_v<Policy, Float32>;

class UnsupportedFunction : public std::domain_error {
 public:
  explicit UnsupportedFunction(std::string_view function)
      : domain_error("opal: the scalar type does not support " + std::string(function)) {}
};

/// Calls `use` with a `Scratch` that holds `Value`s. Plain numbers live on in the thread's own
/// copy, which saves an allocation per job. Other values may own something, and end with the job.
template <class Scratch, class Value, class Use>
void with_scratch(Use use) {
  if constexpr (std::is_arithmetic_v<Value>) {
    thread_local const auto scratch = std::make_unique<Scratch>();
    use(*scratch);
  } else {
    use(*std::make_unique<Scratch>());
  }
}

}  // namespace opal::kernels

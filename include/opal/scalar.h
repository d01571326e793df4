// A C++ class as a scalar type. A library that includes this links Opal::opal, and needs no
// libtorch. Python loads it with torch.ops.load_library.
//
//   const opal::ScalarPlugin<Interval> kInterval("interval");
//
// The class needs a constructor from double. The rest is optional, and is reported if an operator
// misses it: + - * /, comparisons, a conversion to double, operator<<, and the functions of
// <cmath>, which are found through their arguments. A class that cannot decide comparisons may
// return its own type from them, and have min, max and select(condition, if_true, if_false).
#pragma once

#include <sstream>

#include "kernels/scalars/boxed_type.h"
#include "kernels/scalars/named_types.h"

namespace opal {
namespace kernels {

/// A plain number does not count: it comes from a conversion to double, which drops the value.
template <class Result, class T>
concept ValueOf =
    !std::is_arithmetic_v<std::remove_cvref_t<Result>> && std::constructible_from<T, Result>;

template <class T>
class ClassType final : public BoxedType {
 public:
  using BoxedType::BoxedType;

  Object construct(double value) const override { return std::make_shared<T>(value); }

  std::optional<double> to_double([[maybe_unused]] const Object& value) const override {
    if constexpr (std::constructible_from<double, const T&>) {
      return static_cast<double>(get(value));
    } else if constexpr (std::constructible_from<float, const T&>) {
      return static_cast<float>(get(value));
    } else {
      return std::nullopt;
    }
  }

  Object apply(std::string_view function, std::span<const Object> arguments) const override {
    [[maybe_unused]] const T& a = get(arguments.front());
    [[maybe_unused]] const T& b = get(arguments[arguments.size() / 2]);
    [[maybe_unused]] const T& c = get(arguments.back());
    // clang-format off
#define OPAL_OFFER(name, value)                              \
    if constexpr (requires { { value } -> ValueOf<T>; }) {   \
      if (function == (name)) return std::make_shared<T>(value); \
    }
    OPAL_OFFER("add", a + b)           OPAL_OFFER("subtract", a - b)
    OPAL_OFFER("multiply", a * b)      OPAL_OFFER("divide", a / b)
    OPAL_OFFER("negate", -a)           OPAL_OFFER("power", pow(a, b))
    OPAL_OFFER("abs", abs(a))          OPAL_OFFER("abs", fabs(a))
    OPAL_OFFER("minimum", min(a, b))   OPAL_OFFER("minimum", fmin(a, b))
    OPAL_OFFER("maximum", max(a, b))   OPAL_OFFER("maximum", fmax(a, b))
    OPAL_OFFER("equal", a == b)        OPAL_OFFER("not_equal", a != b)
    OPAL_OFFER("less", a < b)          OPAL_OFFER("less_equal", a <= b)
    OPAL_OFFER("fmod", fmod(a, b))     OPAL_OFFER("select", select(a, b, c))
    OPAL_OFFER("floor", floor(a))      OPAL_OFFER("ceil", ceil(a))
    OPAL_OFFER("round", nearbyint(a))  OPAL_OFFER("trunc", trunc(a))
    OPAL_OFFER("sqrt", sqrt(a))        OPAL_OFFER("rsqrt", rsqrt(a))
    OPAL_OFFER("exp", exp(a))          OPAL_OFFER("expm1", expm1(a))
    OPAL_OFFER("log", log(a))          OPAL_OFFER("log1p", log1p(a))
    OPAL_OFFER("tanh", tanh(a))        OPAL_OFFER("sigmoid", sigmoid(a))
    OPAL_OFFER("sin", sin(a))          OPAL_OFFER("asin", asin(a))
    OPAL_OFFER("cos", cos(a))          OPAL_OFFER("acos", acos(a))
    OPAL_OFFER("tan", tan(a))          OPAL_OFFER("atan", atan(a))
    OPAL_OFFER("erf", erf(a))          OPAL_OFFER("atan2", atan2(a, b))
#undef OPAL_OFFER
        // clang-format on
        return nullptr;
  }

  std::optional<bool> compare([[maybe_unused]] std::string_view function, const Object& first,
                              const Object& second) const override {
    [[maybe_unused]] const T& a = get(first);
    [[maybe_unused]] const T& b = get(second);
    if constexpr (requires { requires std::same_as<decltype(a == b), bool>; }) {
      if (function == "equal") return a == b;
    }
    if constexpr (requires { requires std::same_as<decltype(a < b), bool>; }) {
      if (function == "less") return a < b;
    }
    if constexpr (requires { requires std::same_as<decltype(a <= b), bool>; }) {
      if (function == "less_equal") return a <= b;
    }
    return std::nullopt;
  }

  std::string describe([[maybe_unused]] const Object& value) const override {
    std::ostringstream text;
    if constexpr (requires { text << get(value); }) text << get(value);
    return text.str();
  }

 private:
  static const T& get(const Object& value) { return *static_cast<const T*>(value.get()); }
};

}  // namespace kernels

/// Offers `T` to `opal.scalar_type` under a name.
template <std::constructible_from<double> T>
struct ScalarPlugin {
  explicit ScalarPlugin(std::string name) {
    kernels::offer_scalar_type(std::make_unique<kernels::ClassType<T>>(std::move(name)));
  }
};

}  // namespace opal

// The vector unit's functions on single values, with PyTorch's CPU semantics.
//
// Each is a function object with an overload for int64, a template for reals, or both. A template
// drops out for a scalar type that lacks what it needs.
#pragma once

#include <array>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>

#include "kernels/arithmetic.h"
#include "kernels/float_math.h"

namespace opal::kernels {
namespace function {

using Integer = std::int64_t;
using Bits = std::uint64_t;  // Integers wrap around, which only unsigned ones may.

/// A type that finds out at run time which functions it has, and so is asked for each by name.
template <class T>
concept Dynamic = requires {
  typename T::AppliesByName;
};

template <class T>
concept Real = !std::integral<T> && !Dynamic<T>;

template <class T>
concept Ordered = Real<T> && requires(const T& a) {
  a < a;
  a == a;
};

// Beside these, argument-dependent lookup finds a scalar type's own functions.
using std::abs, std::floor, std::ceil, std::nearbyint, std::trunc, std::fmod, std::pow, std::exp,
    std::expm1, std::log, std::log1p, std::sqrt, std::tanh, std::erf, std::sin, std::cos, std::tan,
    std::asin, std::acos, std::atan, std::atan2;

inline void check_divisor(Integer a, Integer b) {
  if (b != 0) return;
  throw ArithmeticError(ArithmeticError::Kind::division_by_zero,
                        "integer division of " + std::to_string(a) + " by zero");
}

inline Integer negate(Integer a) { return static_cast<Integer>(-static_cast<Bits>(a)); }

// The least integer over -1 would trap.
inline Integer quotient(Integer a, Integer b) {
  check_divisor(a, b);
  return b == -1 ? negate(a) : a / b;
}

inline Integer rest(Integer a, Integer b) {
  check_divisor(a, b);
  return b == -1 ? 0 : a % b;
}

/// Whether a truncated division with this rest lies above the floored one.
template <class T>
bool rounded_up(const T& rest, const T& divisor) {
  const T zero(0);
  return !(rest == zero) && (rest < zero) != (divisor < zero);
}

inline Integer integer_power(Integer base, Integer exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  Bits result = 1;
  auto square = static_cast<Bits>(base);
  for (auto bits = static_cast<Bits>(exponent); bits != 0; bits >>= 1, square *= square) {
    if ((bits & 1) != 0) result *= square;
  }
  return static_cast<Integer>(result);
}

// Dividing and then flooring would be one too high where the quotient rounds up to an integer.
template <class T>
T floored_quotient(const T& a, const T& b) {
  if (b == T(0)) return a / b;
  const T left = fmod(a, b);
  T whole = (a - left) / b;
  if (rounded_up(left, b)) whole = whole - T(1);
  if (whole == T(0)) {
    if constexpr (std::floating_point<T>) return std::copysign(whole, a / b);
    return whole;
  }
  const T floored = floor(whole);
  return T(0.5) < whole - floored ? floored + T(1) : floored;
}

template <class T>
T floored_rest(const T& left, const T& divisor) {
  return rounded_up(left, divisor) ? left + divisor : left;
}

inline Integer checked_index(Integer index, Integer size) {
  if (index >= 0 && index < size) return index;
  throw ArithmeticError(
      ArithmeticError::Kind::index_out_of_range,
      "index " + std::to_string(index) + " is out of bounds for size " + std::to_string(size));
}

/// The finaliser of SplitMix64, with its constants (Steele, Lea and Flood, 2014).
inline Bits mix(Bits bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

// The key enters twice, so that no key's stream is a shifted copy of another's.
inline float uniform(Bits counter, Bits key) {
  constexpr Bits kGolden = 0x9e3779b97f4a7c15U;
  const Bits stream = mix(key + kGolden);
  const Bits bits = mix(mix(counter * kGolden + stream) ^ stream);
  return static_cast<float>(static_cast<std::int32_t>(bits >> 40)) * 0x1p-24F;
}

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): `overloads` holds declarations.
#define OPAL_FUNCTION(Type, name, arity, overloads)  \
  struct Type {                                      \
    static constexpr std::string_view kName = name;  \
    static constexpr int kArity = arity;             \
    overloads                                        \
    template <Dynamic T, std::same_as<T>... Rest>    \
    T operator()(const T& a, const Rest&... rest) const { return T::apply(name, {a, rest...}); } \
  }
// NOLINTEND(bugprone-macro-parentheses)
#define OPAL_ARGUMENTS_1(T) const T& a
#define OPAL_ARGUMENTS_2(T) const T& a, const T& b
#define OPAL_ARGUMENTS_3(T) const T& a, const T& b, const T& c
#define OPAL_ON(Concept, arity, value)                                           \
  template <Concept T>                                                           \
  T operator()(OPAL_ARGUMENTS_##arity(T)) const requires requires { T(value); }  \
  { return T(value); }
#define OPAL_ON_INTEGER(arity, value)               \
  template <std::same_as<Integer> T>                \
  T operator()(OPAL_ARGUMENTS_##arity(T)) const { return static_cast<T>(value); }

#define OPAL_ANY(Type, name, arity, Concept, real, integer) \
  OPAL_FUNCTION(Type, name, arity, OPAL_ON(Concept, arity, real) OPAL_ON_INTEGER(arity, integer))
#define OPAL_REAL(Type, name, arity, real) \
  OPAL_FUNCTION(Type, name, arity, OPAL_ON(Real, arity, real))
#define OPAL_INTEGER(Type, name, integer) \
  OPAL_FUNCTION(Type, name, 2, OPAL_ON_INTEGER(2, integer))
#define OPAL_TUNED(Type, name, real)                                       \
  OPAL_FUNCTION(Type, #name, 1, OPAL_ON(Custom, 1, real)                   \
                OPAL_ON(std::same_as<float>, 1, float_math::name(a)))
#define OPAL_COMPARISON(Type, name, value)                                 \
  OPAL_FUNCTION(Type, name, 2, template <class T>                          \
    bool operator()(OPAL_ARGUMENTS_2(T)) const requires(!Dynamic<T>) && requires { value; }  \
    { return value; })

template <class T>
concept Custom = Real<T> && !std::same_as<T, float>;
template <class T>
concept Divisible = Ordered<T> && requires(const T& a) { fmod(a, a); floor(a); };

OPAL_ANY(Move, "move", 1, Real, a, a);
OPAL_ANY(Negate, "negate", 1, Real, -a, negate(a));
OPAL_ANY(Abs, "abs", 1, Real, abs(a), a < 0 ? negate(a) : a);
OPAL_ANY(Add, "add", 2, Real, a + b, Bits(a) + Bits(b));
OPAL_ANY(Subtract, "subtract", 2, Real, a - b, Bits(a) - Bits(b));
OPAL_ANY(Multiply, "multiply", 2, Real, a * b, Bits(a) * Bits(b));
OPAL_ANY(MultiplyAdd, "multiply_add", 3, Real, a * b + c, Bits(a) * Bits(b) + Bits(c));
OPAL_ANY(Minimum, "minimum", 2, Ordered, b == b ? (b < a ? b : a) : b, b < a ? b : a);
OPAL_ANY(Maximum, "maximum", 2, Ordered, b == b ? (a < b ? b : a) : b, a < b ? b : a);
OPAL_ANY(Divide, "divide", 2, Real, a / b, quotient(a, b));
OPAL_ANY(FloorDivide, "floor_divide", 2, Divisible, floored_quotient(a, b),
         quotient(a, b) - rounded_up(rest(a, b), b));
OPAL_ANY(Remainder, "remainder", 2, Ordered, floored_rest<T>(fmod(a, b), b),
         floored_rest(rest(a, b), b));
OPAL_ANY(Fmod, "fmod", 2, Real, fmod(a, b), rest(a, b));
OPAL_ANY(Power, "power", 2, Real, pow(a, b), integer_power(a, b));

OPAL_COMPARISON(Equal, "equal", a == b);
OPAL_COMPARISON(NotEqual, "not_equal", !(a == b));
OPAL_COMPARISON(Less, "less", a < b);
OPAL_COMPARISON(LessEqual, "less_equal", a <= b);

OPAL_INTEGER(BitAnd, "bit_and", a & b);
OPAL_INTEGER(BitOr, "bit_or", a | b);
OPAL_INTEGER(BitXor, "bit_xor", a ^ b);
OPAL_INTEGER(ShiftLeft, "shift_left", Bits(b) < 64 ? Bits(a) << b : 0);
OPAL_INTEGER(ShiftRight, "shift_right", a >> (Bits(b) < 64 ? b : 63));
OPAL_INTEGER(CheckIndex, "check_index", checked_index(a, b));

OPAL_REAL(Floor, "floor", 1, floor(a));
OPAL_REAL(Ceil, "ceil", 1, ceil(a));
OPAL_REAL(Round, "round", 1, nearbyint(a));
OPAL_REAL(Trunc, "trunc", 1, trunc(a));
OPAL_REAL(Expm1, "expm1", 1, expm1(a));
OPAL_REAL(Log1p, "log1p", 1, log1p(a));
OPAL_REAL(Sqrt, "sqrt", 1, sqrt(a));
OPAL_REAL(Rsqrt, "rsqrt", 1, T(1) / sqrt(a));
OPAL_REAL(Sin, "sin", 1, sin(a));
OPAL_REAL(Cos, "cos", 1, cos(a));
OPAL_REAL(Tan, "tan", 1, tan(a));
OPAL_REAL(Asin, "asin", 1, asin(a));
OPAL_REAL(Acos, "acos", 1, acos(a));
OPAL_REAL(Atan, "atan", 1, atan(a));
OPAL_REAL(Atan2, "atan2", 2, atan2(a, b));

OPAL_TUNED(Exp, exp, exp(a));
OPAL_TUNED(Log, log, log(a));
OPAL_TUNED(Tanh, tanh, tanh(a));
OPAL_TUNED(Erf, erf, erf(a));
OPAL_TUNED(Sigmoid, sigmoid, T(1) / (T(1) + exp(T(0) - a)));
// clang-format on

struct Random {
  static constexpr std::string_view kName = "random";
  static constexpr int kArity = 2;
  template <std::same_as<Integer> T>
  float operator()(const T& counter, const T& key) const {
    return uniform(static_cast<Bits>(counter), static_cast<Bits>(key));
  }
};

/// The condition has a type of its own.
struct Select {
  static constexpr std::string_view kName = "select";
  static constexpr int kArity = 3;
  template <class Condition, class T>
      T operator()(const Condition& a, const T& b, const T& c) const
      requires(!Dynamic<Condition>) &&
      requires {
    a == a;
  }
  { return a == Condition(0) ? c : b; }
  template <Dynamic Condition, class T>
  T operator()(const Condition& a, const T& b, const T& c) const {
    if constexpr (Dynamic<T>) {
      return T::apply(kName, {a, b, c});
    } else {
      return static_cast<double>(a) == 0 ? c : b;
    }
  }
};

#undef OPAL_FUNCTION
#undef OPAL_ARGUMENTS_1
#undef OPAL_ARGUMENTS_2
#undef OPAL_ARGUMENTS_3
#undef OPAL_ON
#undef OPAL_ON_INTEGER
#undef OPAL_ANY
#undef OPAL_REAL
#undef OPAL_INTEGER
#undef OPAL_TUNED
#undef OPAL_COMPARISON

/// A `Function` is a place in this list.
using All = std::tuple<Move, Negate, Abs, Add, Subtract, Multiply, MultiplyAdd, Minimum, Maximum,
                       Divide, FloorDivide, Remainder, Fmod, Power, Equal, NotEqual, Less,
                       LessEqual, BitAnd, BitOr, BitXor, ShiftLeft, ShiftRight, CheckIndex, Floor,
                       Ceil, Round, Trunc, Expm1, Log1p, Sqrt, Rsqrt, Sin, Cos, Tan, Asin, Acos,
                       Atan, Atan2, Exp, Log, Tanh, Erf, Sigmoid, Random, Select>;

}  // namespace function

/// An array of what `describe` gives for each function.
template <class Describe>
constexpr auto tabulate_functions(Describe describe) {
  return [&]<class... F>(std::tuple<F...>*) {
    return std::array{describe(F{})...};
  }(static_cast<function::All*>(nullptr));
}

inline constexpr auto kFunctionNames = tabulate_functions([]<class F>(F) { return F::kName; });

}  // namespace opal::kernels

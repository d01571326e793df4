// The vector unit's instruction set.
//
// A program is straight-line code in single-assignment form. A register holds a real (float32) or
// an integer (int64) per lane. An instruction converts its sources to its own domain as it reads
// them; reals become integers by truncation.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace opal {

enum class Domain : std::uint8_t { real, integer };

// clang-format off
enum class VectorOp : std::uint8_t {
  move, negate, abs, floor, ceil, round, trunc,
  add, subtract, multiply, minimum, maximum, multiply_add,
  equal, not_equal, less, less_equal, select,
  bit_and, bit_or, bit_xor, shift_left, shift_right, check_index,
  divide, floor_divide, remainder, fmod, power,
  exp, expm1, log, log1p, sqrt, rsqrt, tanh, sigmoid, erf, sin, cos, tan, asin, acos, atan, atan2,
  random,
};
// clang-format on

/// The domains that an operation exists in, and the domain of its result.
enum class Signature : std::uint8_t {
  any,              ///< Either domain, and the result is in the same one.
  comparison,       ///< Either domain; the result is the integer 0 or 1.
  real,             ///< Reals only.
  integer,          ///< Integers only.
  integer_to_real,  ///< Integer sources, a real result.
};

struct VectorOpInfo {
  std::string_view name;
  int arity;
  Signature signature;
  bool special;  ///< Runs on the slower special-function units.
};

inline constexpr std::array<VectorOpInfo, 46> kVectorOps{{
    {"move", 1, Signature::any, false},
    {"negate", 1, Signature::any, false},
    {"abs", 1, Signature::any, false},
    {"floor", 1, Signature::real, false},
    {"ceil", 1, Signature::real, false},
    {"round", 1, Signature::real, false},  // Halves go to the even neighbour.
    {"trunc", 1, Signature::real, false},
    {"add", 2, Signature::any, false},  // Integers wrap around.
    {"subtract", 2, Signature::any, false},
    {"multiply", 2, Signature::any, false},
    {"minimum", 2, Signature::any, false},  // A NaN wins, as it does in maximum.
    {"maximum", 2, Signature::any, false},
    {"multiply_add", 3, Signature::any, false},  // a * b + c
    {"equal", 2, Signature::comparison, false},
    {"not_equal", 2, Signature::comparison, false},
    {"less", 2, Signature::comparison, false},
    {"less_equal", 2, Signature::comparison, false},
    {"select", 3, Signature::any, false},  // a != 0 ? b : c, with a tested in its own domain
    {"bit_and", 2, Signature::integer, false},
    {"bit_or", 2, Signature::integer, false},
    {"bit_xor", 2, Signature::integer, false},
    {"shift_left", 2, Signature::integer, false},   // A count outside 0..63 shifts everything out.
    {"shift_right", 2, Signature::integer, false},  // Arithmetic.
    {"check_index", 2, Signature::integer, false},  // a, or a fault unless 0 <= a < b
    {"divide", 2, Signature::any, true},            // Integers truncate, and fault on zero.
    {"floor_divide", 2, Signature::any, true},
    {"remainder", 2, Signature::any, true},  // Takes the divisor's sign.
    {"fmod", 2, Signature::any, true},       // Takes the dividend's sign.
    {"power", 2, Signature::any, true},
    {"exp", 1, Signature::real, true},
    {"expm1", 1, Signature::real, true},
    {"log", 1, Signature::real, true},
    {"log1p", 1, Signature::real, true},
    {"sqrt", 1, Signature::real, true},
    {"rsqrt", 1, Signature::real, true},
    {"tanh", 1, Signature::real, true},
    {"sigmoid", 1, Signature::real, true},
    {"erf", 1, Signature::real, true},
    {"sin", 1, Signature::real, true},
    {"cos", 1, Signature::real, true},
    {"tan", 1, Signature::real, true},
    {"asin", 1, Signature::real, true},
    {"acos", 1, Signature::real, true},
    {"atan", 1, Signature::real, true},
    {"atan2", 2, Signature::real, true},
    {"random", 2, Signature::integer_to_real, true},  // In [0, 1), a hash of counter a and key b.
}};
static_assert(kVectorOps.size() == static_cast<std::size_t>(VectorOp::random) + 1);

constexpr const VectorOpInfo& info(VectorOp op) { return kVectorOps[static_cast<std::size_t>(op)]; }

constexpr bool exists_in(VectorOp op, Domain domain) {
  switch (info(op).signature) {
    case Signature::real: return domain == Domain::real;
    case Signature::integer:
    case Signature::integer_to_real: return domain == Domain::integer;
    default: return true;
  }
}

constexpr Domain result_domain(VectorOp op, Domain domain) {
  switch (info(op).signature) {
    case Signature::comparison: return Domain::integer;
    case Signature::integer_to_real: return Domain::real;
    default: return domain;
  }
}

/// How a program's result meets its output. An output with stride 0 along a loop is reduced
/// along it.
enum class Combine : std::uint8_t { none, sum, product, minimum, maximum };

inline constexpr int kVectorInputs = 7;
inline constexpr int kVectorConstants = 10;
inline constexpr int kVectorInstructions = 32;

/// Registers are numbered: inputs, then constants, then one result per instruction.
inline constexpr int kFirstConstantRegister = kVectorInputs;
inline constexpr int kFirstResultRegister = kFirstConstantRegister + kVectorConstants;

struct VectorInstruction {
  VectorOp op;
  Domain domain;
  std::array<std::uint8_t, 3> sources;
};

}  // namespace opal

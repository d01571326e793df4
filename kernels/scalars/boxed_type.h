// A scalar type whose values are objects: a Python class, a C++ class, or the nodes of a trace.
//
// Its elements are handles. One instantiation of the kernel templates serves all such types, and
// derives the functions that a type lacks from those that it has (see boxed.cpp).
#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <span>

#include "kernels/scalars/scalar_type.h"

namespace opal::kernels {

/// An immutable value. Its deleter may run on any thread, and holds none of the tables' locks.
using Object = std::shared_ptr<const void>;

/// Neither the type has the function, nor can it be derived.
class MissingFunction : public std::domain_error {
 public:
  using domain_error::domain_error;
};

class BoxedType : public ScalarType {
 public:
  using ScalarType::ScalarType;

  /// Called for each element that is uploaded, lifted or filled, and for each use of a constant.
  virtual Object construct(double value) const = 0;
  /// What the host reads. Nothing if the type has no such conversion.
  virtual std::optional<double> to_double(const Object& value) const = 0;
  /// As `to_double`, where the number goes on into a computation: an integer, a mask or a branch.
  virtual std::optional<double> decide(const Object& value) const { return to_double(value); }

  /// A function by its name in kernels/functions.h, such as "add" or "exp". Null if the type lacks
  /// it. A type that defers its decisions also answers "equal", "not_equal", "less" and
  /// "less_equal" with a value that stands for 1 or 0, "select" (such a value, then the results for
  /// true and false), "minimum" and "maximum".
  virtual Object apply(std::string_view function, std::span<const Object> arguments) const = 0;
  /// "power" with a constant exponent.
  virtual Object raise(const Object& base, double exponent) const {
    return apply("power", std::array{base, construct(exponent)});
  }
  /// "equal", "less" or "less_equal". Without an answer, the values' numbers are compared.
  virtual std::optional<bool> compare(std::string_view /*function*/, const Object& /*a*/,
                                      const Object& /*b*/) const {
    return std::nullopt;
  }
  /// For `repr`. If it is empty, the number is shown.
  virtual std::string describe(const Object& /*value*/) const { return {}; }
  /// Surrounds each of the kernels' jobs.
  virtual void enter(const std::function<void()>& job) const { job(); }

  /// These two need the handle table to be pinned, as it is during an operator.
  Element box(Object value) const;
  Object unbox(Element element) const;

  const Arithmetic& arithmetic() const final;
  void lift(const CopyJob& job) const final;
  Element encode(float value) const final;
  float decode(Element element) const final;
  bool has_handles() const final { return true; }

 private:
  mutable std::unique_ptr<Arithmetic> arithmetic_;
};

/// Whether this thread is inside a job on a boxed type, from where the device cannot be entered.
bool in_boxed_job();
/// The exception that stopped this thread's latest such job, which a device fault cannot carry.
std::exception_ptr take_boxed_error();

}  // namespace opal::kernels

// The one C++ type that the kernel templates compute in for every BoxedType.
//
// It is an object of the running job's type, or a number that has not had to become one yet.
// Infinities and NaNs stay numbers for as long as they can, since a type need not have them.
#pragma once

#include <initializer_list>

#include "kernels/scalars/boxed_type.h"

namespace opal::kernels {

class Boxed {
 public:
  using AppliesByName = void;

  Boxed() = default;
  explicit Boxed(double number) : number_(number) {}
  explicit Boxed(Object object) : object_(std::move(object)) {}

  /// The type of this thread's running job, or null.
  static const BoxedType*& running_type();

  /// The type's own function, or one derived from its others. Throws MissingFunction.
  static Boxed apply(std::string_view function, std::initializer_list<Boxed> arguments);

  explicit operator double() const;
  Object object() const { return object_ ? object_ : running_type()->construct(number_); }
  /// Nothing if it is an object.
  std::optional<double> number() const { return object_ ? std::nullopt : std::optional(number_); }

  friend Boxed operator+(const Boxed& a, const Boxed& b) { return apply("add", {a, b}); }
  friend Boxed operator-(const Boxed& a, const Boxed& b) { return apply("subtract", {a, b}); }
  friend Boxed operator*(const Boxed& a, const Boxed& b) { return apply("multiply", {a, b}); }
  friend Boxed operator/(const Boxed& a, const Boxed& b) { return apply("divide", {a, b}); }

 private:
  Object object_;
  double number_ = 0;
};

[[noreturn]] void refuse_missing(const BoxedType& type, std::string_view function);

}  // namespace opal::kernels

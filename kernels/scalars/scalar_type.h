// What the four bytes of a float32 element stand for, when that is not a float.
//
// An element is an encoding or a handle (see boxed_type.h). All-zero bits mean zero, and any other
// bits must be safe to read. Commands and allocations name a type by its id.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "kernels/arithmetic.h"
#include "kernels/scalar.h"

namespace opal::kernels {

using ScalarId = std::uint16_t;
/// Ordinary float32, which has no ScalarType.
inline constexpr ScalarId kPlain = 0;

class ScalarType {
 public:
  explicit ScalarType(std::string name) : name_(std::move(name)) {}
  ScalarType(const ScalarType&) = delete;
  ScalarType& operator=(const ScalarType&) = delete;
  virtual ~ScalarType() = default;

  const std::string& name() const { return name_; }

  /// Runs the commands of an operator on this type, apart from the two kinds of copy below.
  virtual const Arithmetic& arithmetic() const = 0;
  /// From a tile to a tensor: the place to round what the chip kept more precisely.
  virtual void store(const CopyJob& job) const { arithmetic().copy(job); }
  /// From plain float32 to float32 elements of this type. By default it encodes each.
  virtual void lift(const CopyJob& job) const;

  virtual Element encode(float value) const = 0;
  virtual float decode(Element element) const = 0;
  virtual bool has_handles() const { return false; }

 private:
  std::string name_;
};

/// The type lives as long as the process. Names need not differ. Throws beyond 65,535 types.
ScalarId register_scalar_type(std::unique_ptr<ScalarType> type);
/// Throws std::invalid_argument if no type has this id.
const ScalarType& scalar_type(ScalarId id);
/// Ids count from 1 to this.
ScalarId scalar_type_count();

}  // namespace opal::kernels

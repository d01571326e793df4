// Carries values between strided memory of any format and a dense array, converting on the way.
//
// On the array's side a transfer's strides are in bytes too, and the innermost is one value.
#pragma once

#include "kernels/formats.h"
#include "kernels/move.h"

namespace opal::kernels {

/// Whether elements of this format are `Value`s already.
template <class Policy, class Value>
constexpr bool holds(Format format) {
  if (std::is_same_v<Value, std::int64_t>) return format == Format::int64;
  return kInPlace<Policy> && std::is_same_v<Value, float> && format == Format::float32;
}

template <class Policy, class Value>
void gather(const Policy& policy, Format format, const Transfer& transfer, Value* values,
            const std::byte* memory) {
  auto* array = reinterpret_cast<std::byte*>(values);
  if (holds<Policy, Value>(format)) return move_elements(sizeof(Value), transfer, array, memory);
  using Row = void (*)(const Policy&, Value*, const std::byte*, std::int64_t, std::int64_t);
  const Row row = visit_format(format, []<Format kFormat>() -> Row {
    return [](const Policy& scalar, Value* to, const std::byte* from, std::int64_t length,
              std::int64_t stride) {
      const auto run = [&](std::int64_t step) {
        for (std::int64_t i = 0; i < length; ++i) {
          to[i] = load<kFormat, Value>(scalar, from + i * step);
        }
      };
      stride == size_of(kFormat) ? run(size_of(kFormat)) : run(stride);
    };
  });
  const Plane plane(transfer);
  for_each_row(transfer, array, memory, [&](std::byte* to, const std::byte* from) {
    row(policy, reinterpret_cast<Value*>(to), from, plane.length, plane.from_stride);
  });
}

template <class Policy, class Value>
void scatter(const Policy& policy, Format format, const Transfer& transfer, std::byte* memory,
             const Value* values) {
  const auto* array = reinterpret_cast<const std::byte*>(values);
  if (holds<Policy, Value>(format)) return move_elements(sizeof(Value), transfer, memory, array);
  using Row = void (*)(const Policy&, std::byte*, const Value*, std::int64_t, std::int64_t);
  const Row row = visit_format(format, []<Format kFormat>() -> Row {
    return [](const Policy& scalar, std::byte* to, const Value* from, std::int64_t length,
              std::int64_t stride) {
      const auto run = [&](std::int64_t step) {
        for (std::int64_t i = 0; i < length; ++i) store<kFormat>(scalar, to + i * step, from[i]);
      };
      stride == size_of(kFormat) ? run(size_of(kFormat)) : run(stride);
    };
  });
  const Plane plane(transfer);
  for_each_row(transfer, memory, array, [&](std::byte* to, const std::byte* from) {
    row(policy, to, reinterpret_cast<const Value*>(from), plane.length, plane.to_stride);
  });
}

/// A transfer of one row.
inline Transfer row_transfer(std::int64_t length, std::int64_t to_stride,
                             std::int64_t from_stride) {
  Transfer transfer;
  transfer.push({length, {to_stride, from_stride}});
  return transfer;
}

}  // namespace opal::kernels

// What the simulator sees of a Verilated array, whatever its size: pins and a clock. Each build of
// the RTL is a shared library that exports `opal_make_harness`.
#pragma once

#include <cstdint>
#include <vector>

namespace opal::rtl {

struct Pins {
  bool rst = false, w_valid = false, a_valid = false, a_last = false;
  std::vector<std::int8_t> w_data, a_data;
  /// As they stood before the rising edge.
  bool w_ready = false, a_ready = false;
  /// As they stand after it.
  bool c_valid = false;
  std::vector<std::int32_t> c_data;
};

/// Lives in the SystemC context that is current when it is made, and advances that context's time.
class Harness {
 public:
  virtual ~Harness() = default;
  /// Runs one clock cycle. After an exception the harness is fit only to be destroyed.
  virtual void tick(Pins& pins) = 0;
};

}  // namespace opal::rtl

extern "C" __attribute__((visibility("default"))) opal::rtl::Harness* opal_make_harness();

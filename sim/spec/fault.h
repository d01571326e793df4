// Why a device stops. It keeps the first fault in its registers until it is reset.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

namespace opal {

enum class FaultCode : std::uint8_t {
  none,
  bad_command,
  out_of_range,
  deadlock,
  bad_index,
  division_by_zero,
  host_error,  ///< The model could not go on, for example for lack of host memory.
};

class DeviceFault : public std::runtime_error {
 public:
  DeviceFault(FaultCode code, const std::string& message) : runtime_error(message), code_(code) {}
  FaultCode code() const { return code_; }

 private:
  FaultCode code_;
};

}  // namespace opal

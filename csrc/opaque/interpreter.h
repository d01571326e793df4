// What operators need from the Python interpreter. Callers may or may not hold the GIL.
#pragma once

#include <functional>

namespace opal {
class DeviceFault;
}

namespace opal::opaque {

/// Runs `wait` without the GIL.
void without_gil(const std::function<void()>& wait);

/// Runs Python's signal handlers, and throws what they raise: KeyboardInterrupt after Ctrl-C.
void check_signals();

/// Throws `_C.DeviceFault`.
[[noreturn]] void raise_device_fault(const DeviceFault& fault);

}  // namespace opal::opaque

// One call's turn at SystemC. A program that simulates something of its own gets its context back.
#pragma once

#include <mutex>

namespace sc_core {
class sc_simcontext;
}

namespace opal::sim {

class Turn {
 public:
  Turn();
  ~Turn();

 private:
  std::scoped_lock<std::recursive_mutex> lock_;
  sc_core::sc_simcontext* current_;
  sc_core::sc_simcontext* default_;
};

}  // namespace opal::sim

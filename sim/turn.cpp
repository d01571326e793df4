#include "sim/turn.h"

#include <systemc>

#include "sim/simulation.h"

namespace opal::sim {

Turn::Turn()
    : lock_(simulation_mutex()),
      current_(sc_core::sc_curr_simcontext),
      default_(sc_core::sc_default_global_context) {}

Turn::~Turn() {
  sc_core::sc_curr_simcontext = current_;
  sc_core::sc_default_global_context = default_;
}

}  // namespace opal::sim

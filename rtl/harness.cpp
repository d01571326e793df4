// Binds signals to the SystemC module that Verilator makes of the array. It is compiled with that
// module on first use, with OPAL_ROWS, OPAL_COLS and OPAL_MACS defined.
#include "harness.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>

#include "Varray.h"

namespace {

[[noreturn]] void halt(const char* file, int line, const std::string& why) {
  throw std::runtime_error(why + " at " + file + ":" + std::to_string(line));
}

template <int kBits>
void drive(sc_core::sc_signal<sc_dt::sc_bv<kBits>>& signal, const std::vector<std::int8_t>& bytes) {
  sc_dt::sc_bv<kBits> bits;
  for (int at = 0; at < kBits / 8; at += 4) {
    std::uint32_t word = 0;
    std::memcpy(&word, &bytes[at], std::min(4, kBits / 8 - at));
    bits.set_word(at / 4, word);
  }
  signal.write(bits);
}

class VerilatedArray final : public opal::rtl::Harness {
 public:
  VerilatedArray() {
    verilator_.threads(1);
    Verilated::threadContextp(&verilator_);
    array_ = std::make_unique<Varray>("array");
    array_->clk(clk_);
    array_->rst(rst_);
    array_->w_valid(w_valid_);
    array_->w_ready(w_ready_);
    array_->w_data(w_data_);
    array_->a_valid(a_valid_);
    array_->a_ready(a_ready_);
    array_->a_last(a_last_);
    array_->a_data(a_data_);
    array_->c_valid(c_valid_);
    array_->c_data(c_data_);
  }
  ~VerilatedArray() override { Verilated::threadContextp(&verilator_); }

  void tick(opal::rtl::Pins& pins) override {
    Verilated::threadContextp(&verilator_);
    rst_ = pins.rst;
    w_valid_ = pins.w_valid;
    a_valid_ = pins.a_valid;
    a_last_ = pins.a_last;
    drive(w_data_, pins.w_data);
    drive(a_data_, pins.a_data);
    half_cycle(false);
    pins.w_ready = w_ready_;
    pins.a_ready = a_ready_;
    half_cycle(true);
    pins.c_valid = c_valid_;
    for (int c = 0; c < OPAL_COLS; ++c) {
      pins.c_data[c] = static_cast<std::int32_t>(c_data_.read().get_word(c));
    }
  }

 private:
  void half_cycle(bool level) {
    clk_ = level;
    sc_core::sc_start(500, sc_core::SC_PS);
  }

  VerilatedContext verilator_;
  sc_core::sc_signal<bool> clk_, rst_, w_valid_, w_ready_, a_valid_, a_ready_, a_last_, c_valid_;
  sc_core::sc_signal<sc_dt::sc_bv<OPAL_COLS * OPAL_MACS * 8>> w_data_;
  sc_core::sc_signal<sc_dt::sc_bv<OPAL_ROWS * OPAL_MACS * 8>> a_data_;
  sc_core::sc_signal<sc_dt::sc_bv<OPAL_COLS * 32>> c_data_;
  std::unique_ptr<Varray> array_;
};

}  // namespace

// Verilator's own versions of these end the process.
void vl_finish(const char* file, int line, const char* /*scope*/) { halt(file, line, "$finish"); }
void vl_stop(const char* file, int line, const char* /*scope*/) {
  halt(file, line, "$stop or a failed assertion");
}
void vl_fatal(const char* file, int line, const char* /*scope*/, const char* message) {
  halt(file != nullptr ? file : "", line, message);
}

opal::rtl::Harness* opal_make_harness() { return new VerilatedArray; }

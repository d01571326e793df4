// A SystemC platform of one's own: a clocked processor that has the accelerator square a vector.
#include <opal/accelerator.h>
#include <opal/command.h>
#include <opal/registers.h>
#include <tlm_utils/simple_initiator_socket.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <numeric>

namespace {

// Where things lie in the accelerator's memory.
constexpr std::uint64_t kRing = 0x0000, kInput = 0x1000, kOutput = 0x2000;
constexpr std::uint64_t kBase = opal::Accelerator::kMemoryBase;
constexpr std::uint32_t kCount = 256;

opal_command transfer(opal_opcode opcode, opal_operand local, std::uint64_t offset) {
  opal_command command{};
  command.opcode = opcode;
  command.body.transfer = {
      .dram_address = kBase + offset, .local = local, .dram_type = local.type, .rank = 1};
  command.body.transfer.loops[0] = {.dram_stride = 4, .extent = kCount, .local_stride = 4};
  return command;
}

opal_command square(opal_operand to, opal_operand from) {
  opal_command command{};
  command.opcode = OPAL_VECTOR;
  command.body.vector = {.program = {.instructions = {{OPAL_OP_MULTIPLY, OPAL_DOMAIN_REAL, {0, 0}}},
                                     .input_count = 1,
                                     .instruction_count = 1,
                                     .result = OPAL_FIRST_RESULT},
                         .extents = {1, 1, 1, 1, kCount},
                         .output = {to, {0, 0, 0, 0, 4}},
                         .inputs = {{from, {0, 0, 0, 0, 4}}}};
  return command;
}

class Processor : public sc_core::sc_module {
 public:
  using Socket = tlm_utils::simple_initiator_socket<Processor>;
#if SC_VERSION_MAJOR < 3
  SC_HAS_PROCESS(Processor);
#endif
  explicit Processor(const sc_core::sc_module_name& name) : sc_module(name) { SC_THREAD(run); }

  Socket registers{"registers"}, memory{"memory"};
  sc_core::sc_in<bool> clock{"clock"}, interrupt{"interrupt"};
  bool passed = false;

 private:
  void run() {
    std::array<float, kCount> x{}, y{};
    std::iota(x.begin(), x.end(), -100.0F);
    const opal_operand in{0, OPAL_SPACE_SCRATCHPAD, OPAL_FLOAT32};
    const opal_operand out{sizeof x, OPAL_SPACE_SCRATCHPAD, OPAL_FLOAT32};
    std::array ring{transfer(OPAL_LOAD, in, kInput), square(out, in),
                    transfer(OPAL_STORE, out, kOutput)};
    opal_command_after(&ring[1], OPAL_ENGINE_LOAD, 1);
    opal_command_after(&ring[2], OPAL_ENGINE_VECTOR, 1);
    access(memory, tlm::TLM_WRITE_COMMAND, kInput, x);
    access(memory, tlm::TLM_WRITE_COMMAND, kRing, ring);

    set(OPAL_REG(interrupt_enable), OPAL_REGS__INTERRUPT_ENABLE__DONE_bm);
    set(OPAL_CORE_REG(0, ring_base_low), static_cast<std::uint32_t>(kBase + kRing));
    set(OPAL_CORE_REG(0, ring_base_high), (kBase + kRing) >> 32);
    set(OPAL_CORE_REG(0, ring_entries), ring.size());
    set(OPAL_CORE_REG(0, ring_tail), ring.size());
    wait(sc_core::sc_time(1, sc_core::SC_MS), interrupt.posedge_event());
    if (!interrupt.read()) SC_REPORT_ERROR(name(), "no interrupt came");
    std::cout << "interrupt: at " << sc_core::sc_time_stamp() << "\n";
    set(OPAL_REG(interrupt_pending), OPAL_REGS__INTERRUPT_PENDING__DONE_bm);

    access(memory, tlm::TLM_READ_COMMAND, kOutput, y);
    passed = !interrupt.read() && std::ranges::equal(x, y, {}, [](float v) { return v * v; });
    sc_core::sc_stop();
  }

  void set(std::uint32_t offset, std::uint32_t value) {
    access(registers, tlm::TLM_WRITE_COMMAND, offset, value);
  }

  template <class T>
  void access(Socket& socket, tlm::tlm_command command, std::uint64_t address, T& data) {
    wait(clock.posedge_event());
    tlm::tlm_generic_payload payload;
    payload.set_command(command);
    payload.set_address(address);
    payload.set_data_ptr(reinterpret_cast<unsigned char*>(&data));
    payload.set_data_length(sizeof data);
    payload.set_streaming_width(sizeof data);
    sc_core::sc_time delay;
    socket->b_transport(payload, delay);
    if (!payload.is_response_ok()) SC_REPORT_ERROR(name(), payload.get_response_string().c_str());
    wait(delay);
  }
};

}  // namespace

int sc_main(int /*argc*/, char** /*argv*/) {
  opal::Accelerator accelerator("accelerator", opal::preset("edge"), /*memory_bytes=*/1 << 20);
  Processor processor("processor");
  sc_core::sc_clock clock("clock", 10, sc_core::SC_NS);
  sc_core::sc_signal<bool> interrupt("interrupt");
  processor.registers.bind(accelerator.registers);
  processor.memory.bind(accelerator.memory);
  processor.clock.bind(clock);
  processor.interrupt.bind(interrupt);
  accelerator.interrupt.bind(interrupt);

  sc_core::sc_start();
  std::cout << "squares: " << (processor.passed ? "right" : "wrong") << "\n";
  return processor.passed ? 0 : 1;
}

// What the device computes, and how it fails.
#include <random>

#include "tests/sim/bench.h"

namespace opal::sim {
namespace {

using testing::HasSubstr;
using Integers = std::vector<std::int64_t>;
constexpr ElementType kInt64 = ElementType::int64;

/// max(A B, 0) for a 2x3 A and a 3x2 B, through all four engines.
struct Layer {
  explicit Layer(Bench& bench)
      : out(bench.put(Floats(4, -1))),
        stream{load(spad(0), bench.put(Floats{1, 2, 3, -4, 5, -6}), 6),
               load(spad(64), bench.put(Floats{1, 0, 2, 1, 0, 3}), 6),
               after(Engine::load, 2, matmul(0, 64, 2, 2, 3)),
               after(Engine::array, 1, elementwise(VectorOp::maximum, spad(128), acc(0), 4)),
               after(Engine::vector, 1, store(out, spad(128), 4))} {}

  DeviceAddress out;
  Stream stream;
  Floats expected{5, 11, 6, 0};
};

void expect_usable(Bench& bench) {
  const Layer layer(bench);
  bench.run(layer.stream);
  EXPECT_EQ(bench.device.read_register(reg::kStatus), 0) << bench.fault_text();
  EXPECT_EQ(bench.get(layer.out), layer.expected);
}

/// Runs a good command and then `bad`.
void expect_fault(Bench& bench, const Command& bad, FaultCode code, const std::string& cause) {
  SCOPED_TRACE(cause);
  bench.run({load(spad(1024, kInt64), bench.put(Integers{0, 1000}), 2), bad});
  EXPECT_TRUE(bench.device.read_register(reg::kStatus) & reg::kStatusFault);
  EXPECT_EQ(bench.device.read_register(reg::kFaultCode), static_cast<std::uint32_t>(code));
  EXPECT_EQ(bench.device.read_register(reg::kFaultCommand), 1);
  EXPECT_THAT(bench.fault_text(), HasSubstr(cause));
  EXPECT_THAT(bench.fault_text(), HasSubstr("command 1 of core 0: " + disassemble(bad)));
  expect_usable(bench);
}

/// Moves `rows` rows of two floats, by the indices at byte 1024 of the scratchpad.
Command indexed(Opcode opcode, DeviceAddress table, std::uint32_t rows) {
  Command command = transfer(opcode, spad(0), table, {{0, rows, 8, 8}, {4, 2, 4}});
  command.transfer.indexed = 1;
  command.transfer.index = spad(1024, kInt64);
  command.transfer.index_scale = 8;
  return command;
}

TEST(Registers, DescribeTheHardware) {
  const Hardware edge = preset("edge");
  Bench bench(edge);
  EXPECT_EQ(bench.device.read_register(reg::kId), reg::kIdValue);
  EXPECT_EQ(bench.device.read_register(reg::kClockMhz), edge.clock_mhz);
  EXPECT_EQ(bench.device.read_register(reg::kArrayRows), edge.array.rows);
  EXPECT_EQ(bench.device.read_register(reg::kScratchpadKib), edge.scratchpad.kib);
  EXPECT_EQ(bench.device.read_register(reg::kDramMib), edge.dram.mib);
  EXPECT_EQ(bench.device.wait_for_interrupt(), Simulation::Wait::stopped);
}

TEST(Registers, FollowALaunch) {
  Bench bench;
  bench.run(Layer(bench).stream);
  EXPECT_EQ(bench.device.read_register(reg::of_core(0, reg::kRingHead)), 5);
  EXPECT_EQ(bench.device.read_register(reg::of_core(0, reg::kSemaphores)), 2);
  bench.device.write_register(reg::kInterruptPending, reg::kInterruptRingEmpty);
  EXPECT_EQ(bench.device.read_register(reg::kInterruptPending), reg::kInterruptDone);
  bench.device.write_register(reg::kControl, reg::kControlReset);
  EXPECT_EQ(bench.device.read_register(reg::of_core(0, reg::kSemaphores)), 0);
  EXPECT_EQ(bench.device.read_register(reg::kInterruptPending), 0);
}

TEST(Registers, RefuseBadAccesses) {
  Bench bench;
  for (const std::uint32_t offset : {2U, 0x100U, reg::kControl, reg::of_core(1, 0), ~3U}) {
    EXPECT_THROW(bench.device.read_register(offset), std::out_of_range) << offset;
  }
  for (const std::uint32_t offset : {reg::kId, reg::kCounters, reg::of_core(0, reg::kRingHead)}) {
    EXPECT_THROW(bench.device.write_register(offset, 1), std::out_of_range) << offset;
  }
  std::array<std::byte, 16> bytes{};
  EXPECT_THROW(bench.device.read_memory(bench.memory.create(15), bytes), DeviceFault);
  EXPECT_THROW(bench.device.write_memory(0, bytes), DeviceFault);
  expect_usable(bench);
}

TEST(Dma, TransposesAndConverts) {
  Bench bench;
  const DeviceAddress out = bench.put(Floats(6));
  Command turn = transfer(Opcode::load, spad(0), bench.put<std::int8_t>({1, 2, 3, -4, -5, -6}),
                          {{3, 2, 4}, {1, 3, 8}});
  turn.transfer.dram_type = ElementType::int8;
  bench.run({turn, after(Engine::load, 1, store(out, spad(0), 6))});
  EXPECT_EQ(bench.get(out), (Floats{1, -4, 2, -5, 3, -6}));
}

TEST(Dma, FillsAfterAnEarlierLoad) {
  Bench bench;
  const DeviceAddress data = bench.put(Floats{1, 2, 3, 4});
  Command fill = transfer(Opcode::fill, spad(4), 0, {{0, 2, 8}});
  fill.transfer.fill_bits = std::bit_cast<std::uint64_t>(0.5);
  const Counters spent =
      bench.run({load(spad(0), data, 4), fill, after(Engine::load, 2, store(data, spad(0), 4))});
  EXPECT_EQ(bench.get(data), (Floats{1, 0.5, 3, 0.5}));
  EXPECT_EQ(spent[Counter::dram_read_bytes], Hardware().dram.burst_bytes);
}

// No semaphore can order two commands of one engine, so the engine itself must.
TEST(Dma, GathersByIndicesThatItHasJustLoaded) {
  Bench bench;
  const DeviceAddress out = bench.put(Floats(6));
  bench.run({load(spad(1024, kInt64), bench.put(Integers{2, 0, 1}), 3),
             indexed(Opcode::load, bench.put(Floats{1, 2, 3, 4, 5, 6}), 3),
             after(Engine::load, 2, store(out, spad(0), 6))});
  EXPECT_EQ(bench.get(out), (Floats{5, 6, 1, 2, 3, 4}));
}

TEST(Dma, ScattersByOverwritingOrAdding) {
  for (const bool adding : {false, true}) {
    Bench bench;
    const DeviceAddress table = bench.put(Floats(6, 10));
    Command scatter = after(Engine::load, 2, indexed(Opcode::store, table, 3));
    scatter.transfer.accumulate = adding ? 1 : 0;
    bench.run({load(spad(1024, kInt64), bench.put(Integers{2, 0, 2}), 3),
               load(spad(0), bench.put(Floats{1, 2, 3, 4, 5, 6}), 6), scatter});
    EXPECT_EQ(bench.get(table),
              (adding ? Floats{13, 14, 10, 10, 16, 18} : Floats{3, 4, 10, 10, 5, 6}));
  }
}

TEST(Device, GivesAWrongResultWithoutAnyOneDependency) {
  for (const std::size_t command : {2, 3, 4}) {
    Bench bench;
    Layer layer(bench);
    layer.stream[command].waits = {};
    bench.run(layer.stream);
    EXPECT_NE(bench.get(layer.out), layer.expected) << command;
  }
}

TEST(Device, SpendsTheSameTimeWithoutValues) {
  Bench bench;
  Layer layer(bench);
  Stream timed = layer.stream;
  for (Command& command : timed) command.timing_only = 1;
  const Counters spent = bench.run(timed);
  EXPECT_EQ(bench.get(layer.out), Floats(4, -1));
  EXPECT_EQ(bench.run(layer.stream).values, spent.values);
}

TEST(Faults, NameAnAccessOutOfRange) {
  Bench bench;
  const DeviceAddress data = bench.put(Floats(8));
  const auto end = static_cast<std::uint32_t>(Hardware().scratchpad.bytes());
  constexpr FaultCode kCode = FaultCode::out_of_range;
  expect_fault(bench, load(spad(0), data, 9), kCode, "0 to 35 of a DRAM region, which has 32");
  expect_fault(bench, store(64, spad(0), 1), kCode, "not mapped");
  expect_fault(bench, load(spad(end - 4), data, 2), kCode, "of the scratchpad");
  expect_fault(bench, matmul(0, 0, 4096, 4096, 1), kCode, "of the accumulator");
  expect_fault(bench, elementwise(VectorOp::abs, spad(0), spad(0), 2, 0, -4), kCode, "bytes -4");
  expect_fault(bench, after(Engine::load, 1, indexed(Opcode::store, data, 2)), kCode,
               "DRAM region");
}

TEST(Faults, NameABadCommand) {
  Bench bench;
  expect_fault(bench, Command{}, FaultCode::bad_command, "unknown opcode");
  expect_fault(bench, matmul(2, 0, 1, 1, 1), FaultCode::bad_command,
               "multiple of its element size");
  Command divide = elementwise(VectorOp::divide, spad(0), spad(0), 4);
  divide.vector.program.instructions[0].domain = Domain::integer;
  expect_fault(bench, divide, FaultCode::division_by_zero, "zero");
}

TEST(Faults, NameADeadlock) {
  Hardware hardware;
  hardware.queue.depth = 1;
  Bench bench(hardware);
  const Command stuck = after(Engine::store, 1, matmul(0, 0, 1, 1, 1));
  expect_fault(bench, stuck, FaultCode::deadlock, "load=1 array=0");
  // The store that would free the array waits behind the array's full queue.
  bench.run({stuck, stuck, store(bench.put(Floats(1)), spad(0), 1)});
  EXPECT_THAT(bench.fault_text(), testing::ContainsRegex("deadlock.*command 0 of core 0"));
  expect_usable(bench);
}

TEST(Faults, LeaveTheDeviceUsableAfterAFlippedBit) {
  std::mt19937 random(1);
  Bench bench(preset("edge"));
  const Layer layer(bench);
  std::array<int, 8> outcomes{};
  for (int trial = 0; trial < 3000; ++trial) {
    Stream stream = layer.stream;
    auto* bytes = reinterpret_cast<std::uint8_t*>(&stream[random() % stream.size()]);
    // Only the low half of a word: a huge extent can make a legal command that runs for hours.
    const std::size_t at = random() % kCommandBytes & ~2U;
    bytes[at] ^= 1 << random() % 8;
    bench.run(stream);
    ++outcomes.at(bench.device.read_register(reg::kFaultCode));
  }
  for (const FaultCode code :
       {FaultCode::none, FaultCode::bad_command, FaultCode::out_of_range, FaultCode::deadlock}) {
    EXPECT_GT(outcomes[static_cast<std::size_t>(code)], 0);
  }
  expect_usable(bench);
}

TEST(Device, CanBeRebuiltBesideAnother) {
  Bench lasting;
  for (int i = 0; i < 200; ++i) {
    Bench passing(preset(i % 2 == 0 ? "edge" : "default"));
    expect_usable(passing);
    expect_usable(lasting);
  }
}

TEST(Cores, HaveTheirOwnMemoriesAndFaults) {
  Hardware hardware;
  hardware.cores = 2;
  Bench bench(hardware);
  const Layer first(bench);
  Layer second(bench);
  second.stream[1] = load(spad(64), bench.put(Floats(6, 1)), 6);
  bench.run_cores({first.stream, second.stream});
  EXPECT_EQ(bench.get(first.out), first.expected);
  EXPECT_EQ(bench.get(second.out), (Floats{6, 6, 0, 0}));
  bench.run_cores({first.stream, {Command{}}});
  EXPECT_EQ(bench.device.read_register(reg::kFaultCore), 1);
  expect_usable(bench);
}

}  // namespace
}  // namespace opal::sim

// How long the device takes, against figures derived from its parameters.
#include <numeric>

#include "tests/sim/bench.h"

namespace opal::sim {
namespace {

constexpr std::int64_t kRows = 8, kCols = 4, kSkew = kRows + kCols - 2;

Cycles array_cycles(Dataflow dataflow, bool preload, bool pack_taps, const Command& command) {
  Hardware hardware;
  hardware.array.rows = kRows;
  hardware.array.cols = kCols;
  hardware.array.dataflow = dataflow;
  hardware.array.preload = preload;
  hardware.array.pack_taps = pack_taps;
  return Bench(hardware).run({command})[Counter::array_cycles];
}

TEST(ArrayTiming, FollowsTheFoldsOfEachDataflow) {
  // M = 20 takes 3 heights or 5 widths, N = 10 takes 3 widths, and K = 30 takes 4 heights.
  const Command product = matmul(0, 4096, 20, 10, 30);
  EXPECT_EQ(array_cycles(Dataflow::ws, false, true, product), 4 * 3 * (kRows + 20 + kSkew));
  EXPECT_EQ(array_cycles(Dataflow::is, false, true, product), 4 * 5 * (kRows + 10 + kSkew));
  EXPECT_EQ(array_cycles(Dataflow::os, false, true, product), 3 * 3 * (30 + kSkew));
  EXPECT_EQ(array_cycles(Dataflow::ws, true, true, product), kRows + 4 * 3 * 20 + kSkew);
  EXPECT_EQ(array_cycles(Dataflow::is, true, true, product), kRows + 4 * 5 * 10 + kSkew);
  EXPECT_EQ(array_cycles(Dataflow::os, true, true, product), 3 * 3 * (30 + kSkew));
}

TEST(ArrayTiming, PacksTapsIntoFolds) {
  // Five taps of three channels fill two heights when packed, and otherwise one each.
  Command window = matmul(0, 4096, 20, 4, 3);
  window.matmul.loops[window.matmul.rank++] = {5, 12, 48, 0, LoopRole::tap};
  EXPECT_EQ(array_cycles(Dataflow::ws, false, true, window), 2 * (kRows + 20 + kSkew));
  EXPECT_EQ(array_cycles(Dataflow::ws, false, false, window), 5 * (kRows + 20 + kSkew));
  EXPECT_EQ(array_cycles(Dataflow::is, false, true, window), 2 * 5 * (kRows + 4 + kSkew));
  EXPECT_EQ(array_cycles(Dataflow::is, false, false, window), 5 * 5 * (kRows + 4 + kSkew));
  EXPECT_EQ(array_cycles(Dataflow::os, false, false, window), 3 * (15 + kSkew));
}

TEST(VectorTiming, IsLatencyAndOneStepPerVector) {
  const Hardware hardware;
  const Hardware::VectorUnit& unit = hardware.vector;
  Bench bench;
  const auto count = static_cast<std::uint32_t>(10 * unit.lanes + 1);
  const Counters add = bench.run({elementwise(VectorOp::add, acc(0), spad(0), count)});
  EXPECT_EQ(add[Counter::vector_cycles], unit.latency_cycles + 11);
  EXPECT_EQ(add[Counter::vector_operations], count);
  // An engine sees a command one cycle after its fetch.
  EXPECT_EQ(add[Counter::cycles], hardware.queue.launch_cycles + 1 + add[Counter::vector_cycles]);
  EXPECT_EQ(bench.run({elementwise(VectorOp::exp, acc(0), spad(0), count)})[Counter::vector_cycles],
            unit.latency_cycles + 11 * unit.special_cycles);
}

TEST(BankTiming, SerialisesOneBankUnlessTheStrideIsSkewed) {
  Hardware hardware;
  hardware.vector.lanes = hardware.scratchpad.banks;
  Bench bench(hardware);
  const auto lanes = static_cast<std::uint32_t>(hardware.vector.lanes);
  const auto stalls = [&](std::int64_t words) {
    const auto stride = static_cast<std::int32_t>(words * hardware.scratchpad.bank_bytes);
    const Counters spent =
        bench.run({elementwise(VectorOp::abs, acc(0), spad(0), 4 * lanes, 0, stride)});
    EXPECT_EQ(spent[Counter::time_bank_conflict], spent[Counter::bank_conflict_cycles]);
    return spent[Counter::bank_conflict_cycles];
  };
  const Cycles busy = hardware.vector.latency_cycles + 4;
  EXPECT_EQ(stalls(lanes), 4 * lanes - busy);
  EXPECT_EQ(stalls(lanes / 2), 2 * lanes - busy);
  EXPECT_EQ(stalls(lanes + 1), 0);
}

TEST(DmaTiming, MovesWholeBursts) {
  const std::int64_t burst = Hardware().dram.burst_bytes;
  Bench bench;
  const DeviceAddress data = bench.memory.create(1 << 16);
  const auto bursts = [&](const Command& command) {
    const Counters spent = bench.run({command});
    return (spent[Counter::dram_read_bytes] + spent[Counter::dram_write_bytes]) / burst;
  };
  EXPECT_EQ(bursts(load(spad(0), data, 1)), 1);
  EXPECT_EQ(bursts(store(data + burst - 4, spad(0), 2)), 2);
  EXPECT_EQ(bursts(transfer(Opcode::load, spad(0), data, {{burst / 2, 10, 4}})), 5);
  EXPECT_EQ(bursts(transfer(Opcode::load, spad(0), data, {{3 * burst, 10, 4}})), 10);
}

constexpr std::uint32_t kStreamed = 1 << 16;

Cycles streaming_cycles(const Hardware& hardware) {
  Bench bench(hardware);
  std::vector<Stream> streams(hardware.cores);
  for (Stream& stream : streams)
    stream = {load(spad(0), bench.memory.create(4 * kStreamed), kStreamed)};
  return bench.run_cores(streams)[Counter::time_load];
}

TEST(DmaTiming, IsBoundByItsWidthOnIdealDram) {
  Hardware hardware;
  hardware.dram.model = DramModel::ideal;
  EXPECT_EQ(streaming_cycles(hardware),
            hardware.dma.setup_cycles + 4 * kStreamed / hardware.dma.bytes_per_cycle);
}

TEST(DmaTiming, SlowsWithFewerChannelsFewerRequestsOrMoreCores) {
  Hardware hardware;
  const Cycles base = streaming_cycles(hardware);
  hardware.dram.channels = 1;
  const Cycles narrow = streaming_cycles(hardware);
  EXPECT_GT(narrow, 1.5 * base);
  EXPECT_GE(narrow, 4 * kStreamed / hardware.peak_dram_bytes_per_cycle());
  hardware.cores = 2;
  EXPECT_GE(streaming_cycles(hardware), 2 * 4 * kStreamed / hardware.peak_dram_bytes_per_cycle());
  hardware.cores = hardware.dma.outstanding = 1;
  EXPECT_GT(streaming_cycles(hardware), 2 * narrow);
}

TEST(CoreTiming, ArraysRunSideBySide) {
  Hardware hardware;
  hardware.cores = 2;
  Bench bench(hardware);
  const Stream stream{matmul(0, 0, 64, 64, 64)};
  const Counters one = bench.run(stream);
  const Counters two = bench.run_cores({stream, stream});
  EXPECT_EQ(two[Counter::cycles], one[Counter::cycles]);
  EXPECT_EQ(two[Counter::array_macs], 2 * 64 * 64 * 64);
}

TEST(HostLinkTiming, IsLatencyAndBandwidth) {
  const Hardware hardware;
  Bench bench;
  const std::vector<std::byte> sent(1 << 20, std::byte{7});
  std::vector<std::byte> received(sent.size());
  const DeviceAddress data = bench.memory.create(std::ssize(sent));
  bench.device.write_memory(data, sent);
  bench.device.read_memory(data, received);
  EXPECT_TRUE(received == sent);
  const Counters spent = bench.counters();
  EXPECT_EQ(spent[Counter::cycles],
            2 * (hardware.host.latency_cycles +
                 ceil_div(std::ssize(sent), hardware.host.bytes_per_cycle)));
  EXPECT_EQ(spent[Counter::time_host_link], spent[Counter::cycles]);
  EXPECT_EQ(spent[Counter::host_bytes], 2 * std::ssize(sent));
}

TEST(TimeCounters, GiveEachCycleToOneActivity) {
  Bench bench;
  const DeviceAddress data = bench.memory.create(4 * 4096);
  const Counters spent =
      bench.run({load(spad(0), data, 4096), after(Engine::load, 1, matmul(0, 0, 64, 64, 64)),
                 after(Engine::array, 1, elementwise(VectorOp::abs, spad(0), acc(0), 4096)),
                 after(Engine::vector, 1, store(data, spad(0), 4096))});
  EXPECT_EQ(spent[Counter::time_load], spent[Counter::load_cycles]);
  EXPECT_EQ(spent[Counter::time_array], spent[Counter::array_cycles]);
  EXPECT_EQ(spent[Counter::time_vector], spent[Counter::vector_cycles]);
  EXPECT_EQ(spent[Counter::time_store], spent[Counter::store_cycles]);
  // Each of the four engines starts one cycle after it may.
  EXPECT_EQ(spent[Counter::time_launch], Hardware().queue.launch_cycles + 4);
  const auto times = std::span(spent.values).subspan(static_cast<std::size_t>(Counter::time_array));
  EXPECT_EQ(std::reduce(times.begin(), times.end()), spent[Counter::cycles]);
}

TEST(MeasureDram, TimesReadsOnTheDramModule) {
  const Hardware hardware = preset("ddr4-3200");
  const Hardware::Dram::Timing& t = hardware.dram.timing;
  std::vector<std::int64_t> row(16);
  for (std::int64_t i = 0; i < std::ssize(row); ++i) row[i] = i * hardware.dram.burst_bytes;
  const std::int64_t first = measure_dram(hardware, std::span(row).first(1), std::nullopt);
  // The controller may add a clock or two of its own.
  EXPECT_NEAR(first, t.rcd + t.cl + t.burst + 1, 1);
  EXPECT_EQ(measure_dram(hardware, row, std::nullopt), first + 15 * t.ccd_l);
  EXPECT_EQ(measure_dram(hardware, row, 1), first + 15 * (first - t.rcd));
  EXPECT_EQ(measure_dram(hardware, {}, std::nullopt), 0);
  EXPECT_THROW(measure_dram(hardware, row, 0), std::invalid_argument);
  EXPECT_THROW(measure_dram(hardware, std::array<std::int64_t, 1>{-1}, 1), std::invalid_argument);
}

}  // namespace
}  // namespace opal::sim

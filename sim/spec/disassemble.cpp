#include <bit>
#include <span>
#include <sstream>
#include <utility>

#include "sim/spec/command.h"

namespace opal {
namespace {

std::ostream& operator<<(std::ostream& out, const LocalOperand& operand) {
  if (operand.space == Space::counter) return out << "count(" << operand.address << ")";
  return out << (operand.space == Space::scratchpad ? "spad" : "acc") << "[0x" << std::hex
             << operand.address << std::dec << "]:" << info(operand.type).name;
}

void print_constant(std::ostream& out, std::uint64_t bits, bool real) {
  if (real) {
    out << std::bit_cast<double>(bits) << "f";
  } else {
    out << std::bit_cast<std::int64_t>(bits);
  }
}

void print(std::ostream& out, const Transfer& body, Opcode opcode) {
  out << body.local;
  if (opcode == Opcode::fill) {
    out << " <- ";
    print_constant(out, body.fill_bits, is_real(body.local.type));
  } else {
    out << (opcode == Opcode::load ? " <- "
            : body.accumulate != 0 ? " +> "
                                   : " -> ")
        << (body.on_chip != 0 ? "scratchpad[0x" : "dram[0x") << std::hex << body.dram_address
        << std::dec << "]:" << info(body.dram_type).name;
  }
  if (body.indexed != 0) out << " by " << body.index << "*" << body.index_scale;
  for (const TransferLoop& loop : std::span(body.loops).first(body.rank)) {
    out << " " << loop.extent << "x(" << loop.local_stride << "," << loop.dram_stride;
    if (body.indexed != 0) out << "," << loop.index_stride;
    out << ")";
  }
}

void print(std::ostream& out, const Matmul& body) {
  constexpr std::array<std::string_view, 5> kRoles{"batch", "m", "n", "k", "tap"};
  out << body.c << (body.accumulate != 0 ? " += " : " = ") << body.a << " * " << body.b;
  for (const MatmulLoop& loop : std::span(body.loops).first(body.rank)) {
    out << " " << kRoles[static_cast<std::size_t>(loop.role)] << "=" << loop.extent << "x("
        << loop.c_stride << "," << loop.a_stride << "," << loop.b_stride << ")";
  }
  if (const SparseOperand& sparse = body.sparse; sparse.side != SparseSide::none) {
    out << " " << (sparse.side == SparseSide::a ? "a" : "b") << " is " << int{sparse.pattern.kept}
        << ":" << int{sparse.pattern.group} << " along loop " << int{sparse.loop} << " by "
        << sparse.indices;
  }
}

void print_register(std::ostream& out, const VectorProgram& program, int number) {
  if (number < kFirstConstantRegister) {
    out << "in" << number;
  } else if (const int slot = number - kFirstConstantRegister; slot < kVectorConstants) {
    print_constant(out, program.constants[slot], ((program.real_constants >> slot) & 1) != 0);
  } else {
    out << "r" << number - kFirstResultRegister;
  }
}

template <class Values>
void print_list(std::ostream& out, const Values& values) {
  const char* separator = "(";
  for (const auto value : values) out << std::exchange(separator, ",") << value;
  out << ")";
}

void print(std::ostream& out, const Vector& body) {
  constexpr std::array<std::string_view, 5> kCombines{"", "sum ", "product ", "min ", "max "};
  const VectorProgram& program = body.program;
  print_list(out, body.extents);
  out << " " << body.output.at;
  print_list(out, body.output.strides);
  out << (program.accumulate != 0 ? " += " : " = ") << (program.scan != 0 ? "running " : "")
      << kCombines[static_cast<std::size_t>(program.combine)];
  print_register(out, program, program.result);
  for (int i = 0; i < program.input_count; ++i) {
    out << "; in" << i << " = " << body.inputs[i].at;
    print_list(out, body.inputs[i].strides);
  }
  for (int i = 0; i < program.instruction_count; ++i) {
    const VectorInstruction& instruction = program.instructions[i];
    out << "; r" << i << " = " << info(instruction.op).name
        << (instruction.domain == Domain::real ? ".f" : ".i");
    for (int source = 0; source < info(instruction.op).arity; ++source) {
      out << " ";
      print_register(out, program, instruction.sources[source]);
    }
  }
}

}  // namespace

std::string disassemble(const Command& command) {
  constexpr std::array<std::string_view, 6> kOpcodes{"",     "load",   "store",
                                                     "fill", "matmul", "vector"};
  const auto opcode = static_cast<std::size_t>(command.opcode);
  std::ostringstream out;
  if (opcode == 0 || opcode >= kOpcodes.size()) {
    out << "opcode " << opcode;
    return out.str();
  }
  out << kOpcodes[opcode] << " ";
  if (!malformation(command).empty()) return out.str() + "(malformed)";

  if (command.opcode == Opcode::matmul) {
    print(out, command.matmul);
  } else if (command.opcode == Opcode::vector) {
    print(out, command.vector);
  } else {
    print(out, command.transfer, command.opcode);
  }
  const Engine own = engine_of(command.opcode);
  for (const Engine other : kAllEngines) {
    if (other == own || command.waits[wait_slot(own, other)] == 0) continue;
    out << "; after " << name_of(other) << " " << command.waits[wait_slot(own, other)];
  }
  if (command.timing_only != 0) out << "; timing only";
  return out.str();
}

}  // namespace opal

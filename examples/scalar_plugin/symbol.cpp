// A "virtual float32" that computes nothing, but remembers how each value came about. run.py says
// how to build and run it.
#include <opal/scalar.h>

#include <limits>
#include <memory>
#include <ostream>
#include <string>
#include <utility>
#include <vector>

namespace {

class Symbol {
 public:
  explicit Symbol(double number) : node_(std::make_shared<Node>(Node{number, {}, {}})) {}

  friend Symbol operator+(const Symbol& a, const Symbol& b) { return {"add", {a, b}}; }
  friend Symbol operator-(const Symbol& a, const Symbol& b) { return {"sub", {a, b}}; }
  friend Symbol operator*(const Symbol& a, const Symbol& b) { return {"mul", {a, b}}; }
  friend Symbol operator/(const Symbol& a, const Symbol& b) { return {"div", {a, b}}; }
  friend Symbol max(const Symbol& a, const Symbol& b) { return {"max", {a, b}}; }
  friend Symbol tanh(const Symbol& a) { return {"tanh", {a}}; }

  friend std::ostream& operator<<(std::ostream& out, const Symbol& symbol) {
    const Node& node = *symbol.node_;
    out.precision(std::numeric_limits<float>::max_digits10);
    if (node.operands.empty()) return out << node.number;
    out << node.function << '(';
    const char* separator = "";
    for (const Symbol& operand : node.operands) out << std::exchange(separator, ", ") << operand;
    return out << ')';
  }

 private:
  struct Node {
    double number;
    std::string function;
    std::vector<Symbol> operands;
  };

  Symbol(std::string function, std::vector<Symbol> operands)
      : node_(std::make_shared<Node>(Node{0, std::move(function), std::move(operands)})) {}

  std::shared_ptr<const Node> node_;
};

const opal::ScalarPlugin<Symbol> kSymbol("symbol");

}  // namespace

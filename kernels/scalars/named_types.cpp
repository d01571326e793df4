#include "kernels/scalars/named_types.h"

#include <map>
#include <mutex>

#include "kernels/scalars/rounding_type.h"
#include "kernels/scalars/traced_type.h"

namespace opal::kernels {
namespace {

constexpr std::string_view kFormats =
    R"("fp8_e4m3", "fp8_e5m2", "float16", "bfloat16", "tf32", fixed point such as "q8.8")";

struct Catalogue {
  std::mutex mutex;
  std::multimap<std::string, std::unique_ptr<ScalarType>, std::less<>> plug_ins;
  std::map<std::string, ScalarId, std::less<>> in_use;
};

Catalogue& the_catalogue() {
  // Leaked, since a plug-in's code may be unloaded first.
  static auto* const catalogue = new Catalogue;
  return *catalogue;
}

std::string in_quotes(std::string_view name) { return '"' + std::string(name) + '"'; }

std::optional<NumberFormat> accumulator_named(std::string_view name) {
  if (name.empty() || name == "float32") return std::nullopt;
  if (const auto format = NumberFormat::named(name)) return format;
  throw std::invalid_argument("opal: " + in_quotes(name) +
                              R"( is no accumulator. There are "float32", )" +
                              std::string(kFormats));
}

[[noreturn]] void refuse_unknown(std::string_view name, const Catalogue& catalogue) {
  std::string known = R"("traced", )" + std::string(kFormats);
  for (const auto& plug_in : catalogue.plug_ins) known += ", " + in_quotes(plug_in.first);
  throw std::invalid_argument("opal: no scalar type is named " + in_quotes(name) + ". There are " +
                              known + ". torch.ops.load_library adds those of a plug-in");
}

}  // namespace

ScalarId named_scalar_type(std::string_view name, std::string_view accumulator) {
  Catalogue& catalogue = the_catalogue();
  const std::scoped_lock lock(catalogue.mutex);
  const auto format = NumberFormat::named(name);
  const std::size_t meanings = catalogue.plug_ins.count(name) + (format || name == "traced");
  if (meanings == 0) refuse_unknown(name, catalogue);
  if (meanings > 1) {
    throw std::invalid_argument("opal: more than one scalar type is named " + in_quotes(name) +
                                ". Rename the plug-in's");
  }
  if (!format && !accumulator.empty()) {
    throw std::invalid_argument("opal: only a rounding format takes an accumulator, and " +
                                in_quotes(name) + " is none");
  }
  if (name == "traced") return traced_type();

  const auto sums = accumulator_named(accumulator);
  const std::string full_name =
      std::string(name) + (sums ? " summed in " + std::string(accumulator) : "");
  ScalarId& id = catalogue.in_use[full_name];
  if (id == kPlain) {
    id = register_scalar_type(format ? make_rounding_type(full_name, *format, sums)
                                     : std::move(catalogue.plug_ins.find(name)->second));
  }
  return id;
}

void offer_scalar_type(std::unique_ptr<ScalarType> type) {
  Catalogue& catalogue = the_catalogue();
  const std::scoped_lock lock(catalogue.mutex);
  std::string name = type->name();
  catalogue.plug_ins.emplace(std::move(name), std::move(type));
}

}  // namespace opal::kernels

#include "kernels/scalars/handle_table.h"

#include <algorithm>
#include <mutex>
#include <utility>

namespace opal::kernels::handles {
namespace {

constexpr std::size_t kMaxHandles = std::size_t{1} << 30;

struct Slot {
  Object value;
  const BoxedType* type = nullptr;
  std::int64_t holders = 0;
};

struct Table {
  std::mutex mutex;
  std::vector<Slot> slots{1};
  std::vector<Element> free;
  std::vector<Element> unheld;  ///< They had no holder at some time since the last sweep.
  bool pinned = false;

  bool is_live(Element handle) const { return handle < slots.size() && slots[handle].value; }

  void let_go(Element handle) {
    if (handle != 0 && --slots[handle].holders == 0) unheld.push_back(handle);
  }

  /// Returns the dead values, for the caller to drop once it has unlocked.
  std::vector<Object> sweep() {
    std::vector<Object> dead;
    if (pinned) return dead;
    for (const Element handle : std::exchange(unheld, {})) {
      Slot& slot = slots[handle];
      if (slot.holders > 0 || !slot.value) continue;
      dead.push_back(std::move(slot.value));
      free.push_back(handle);
    }
    return dead;
  }
};

// Leaked, because tensors may outlive every static object.
Table& the_table() {
  static auto* const table = new Table;
  return *table;
}

}  // namespace

Element add(const BoxedType& type, Object value) {
  Table& table = the_table();
  const std::scoped_lock lock(table.mutex);
  if (table.free.empty()) {
    if (table.slots.size() == kMaxHandles) {
      throw std::length_error("opal: at most 2^30 values of scalar types can be live");
    }
    table.slots.emplace_back();
    table.free.push_back(static_cast<Element>(table.slots.size() - 1));
  }
  const Element handle = table.unheld.emplace_back(table.free.back());
  table.free.pop_back();
  table.slots[handle] = {std::move(value), &type};
  return handle;
}

Object find(const BoxedType& type, Element handle) {
  Table& table = the_table();
  const std::scoped_lock lock(table.mutex);
  if (!table.is_live(handle) || table.slots[handle].type != &type) return nullptr;
  return table.slots[handle].value;
}

void set_pinned(bool pinned) {
  Table& table = the_table();
  std::vector<Object> dead;
  const std::scoped_lock lock(table.mutex);
  table.pinned = pinned;
  dead = table.sweep();
}

Holdings::~Holdings() {
  Table& table = the_table();
  std::vector<Object> dead;
  const std::scoped_lock lock(table.mutex);
  for (const Element handle : held_) table.let_go(handle);
  dead = table.sweep();
}

void Holdings::update(std::span<const Element> elements) {
  Table& table = the_table();
  held_.resize(std::max(held_.size(), elements.size()));
  const std::scoped_lock lock(table.mutex);
  for (std::size_t i = 0; i < held_.size(); ++i) {
    const Element handle = i < elements.size() ? elements[i] : 0;
    if (handle == held_[i]) continue;
    table.let_go(held_[i]);
    held_[i] = table.is_live(handle) ? handle : 0;
    if (held_[i] != 0) ++table.slots[handle].holders;
  }
}

}  // namespace opal::kernels::handles

#include "csrc/driver/lower_copy.h"

#include "csrc/driver/descriptors.h"
#include "csrc/driver/nest.h"
#include "csrc/driver/skipped_values.h"

namespace opal::driver {
namespace {

/// Whether the host link can move the view as it is: it knows no strides, and only DRAM.
bool is_one_range(Driver& driver, const View& view) {
  return view.is_contiguous() && is_linear(*view.allocation) &&
         !driver.residents().address_of(*view.allocation);
}

DeviceAddress start_of(const View& view) {
  return view.allocation->address() + view.offset * bytes_of(view.type);
}

std::size_t bytes_in(const View& view) { return view.numel() * bytes_of(view.type); }

}  // namespace

void copy(Driver& driver, const View& to, const View& from) {
  if (to == from) return;
  Nest nest(driver, to.sizes);
  nest.write(to, nest.read(from.expand(to.sizes)));
  nest.run();
}

void fill(Driver& driver, const View& to, Number value) {
  Nest nest(driver, to.sizes);
  nest.write(to, value.as(to.type));
  nest.run();
}

void upload(Driver& driver, const View& to, const std::byte* host) {
  if (to.numel() == 0) return;
  if (is_one_range(driver, to)) {
    const bool kept = begin_write(driver, to, /*known=*/true);
    driver.write_memory(start_of(to), {kept ? host : nullptr, bytes_in(to)});
    return;
  }
  const Temporary staged = driver.temporary(to.type, to.sizes);
  upload(driver, staged.view, host);
  copy(driver, to, staged.view);
}

void download(Driver& driver, std::byte* host, const View& from) {
  if (from.numel() == 0) return;
  if (!has_values(from)) refuse_skipped("read this tensor");
  if (is_one_range(driver, from)) {
    driver.read_memory(start_of(from), {host, bytes_in(from)});
    return;
  }
  // As bits, which a timing-only run still moves.
  View bits = from;
  bits.type = bits_type(bytes_of(from.type));
  const Temporary staged = driver.temporary(bits.type, bits.sizes);
  copy(driver, staged.view, bits);
  download(driver, host, staged.view);
}

}  // namespace opal::driver

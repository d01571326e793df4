// The layout notation: `logical dimensions -> physical order, outermost first`.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace opal {

/// A parsed layout. It knows no shape; `Placement` binds it to one.
class Layout {
 public:
  /// The plain layout: the logical buffer itself.
  Layout() = default;
  /// Throws std::invalid_argument with a message that points at the bad token.
  static Layout parse(std::string_view spec);

  bool is_plain() const;
  /// The canonical spelling; "plain" for the plain layout.
  std::string str() const;
  bool operator==(const Layout&) const;
};

}  // namespace opal

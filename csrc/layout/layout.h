// The layout notation: `logical dimensions -> physical order, outermost first`.
//
//   NCHW -> N C H W 16c        a capital counts whole blocks; `16c` is a block of 16 along C
//   ...MK -> ... K M 16m 16k   `...` is the leading dimensions, flattened in order into one
//   MK -> M@32+1 K             any token's stride may be rounded up (`@32`), then skewed (`+1`)
//   plain                      the logical buffer itself, at any rank
//
// A short spelling (TVM's NCHW16c, oneDNN's nChw16c) is the physical order alone, with dimensions
// in either case. Its logical order is alphabetical if the letters are the first of the alphabet
// (acdb), and otherwise that of the first of NCDHW, GOIDHW and MK to hold them all.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace opal {

/// A parsed layout. It knows no shape; `Placement` binds it to one.
class Layout {
 public:
  static constexpr std::size_t kMaxSpecLength = 4096;  ///< Above the longest str().
  static constexpr std::size_t kMaxTokens = 64;
  /// The largest block, alignment or skew.
  static constexpr std::int64_t kMaxNumber = std::int64_t{1} << 40;
  /// The name of the dimension that is spelled `...`.
  static constexpr char kLeading = '.';

  /// One position in the physical order.
  struct Token {
    char dimension = kLeading;  ///< A capital, or kLeading.
    std::int64_t block = 0;     ///< 0 for the capital itself.
    std::int64_t align = 1, skew = 0;

    bool is_block() const { return block != 0; }
    std::string str() const;
    bool operator==(const Token&) const = default;
  };

  /// The plain layout: the logical buffer itself.
  Layout() = default;
  /// Throws std::invalid_argument with a message that points at the bad token.
  static Layout parse(std::string_view spec);

  bool is_plain() const { return tokens_.empty(); }
  /// Whether a tensor with this many dimensions can take the layout.
  bool fits(std::size_t rank) const;
  /// Whether the layout takes any number of dimensions before the named ones. Plain does.
  bool has_leading() const { return has_leading_; }
  /// The named dimensions in logical order, such as "NCHW".
  const std::string& dimensions() const { return dimensions_; }
  /// The physical order, outermost first. Plain has none.
  std::span<const Token> tokens() const { return tokens_; }

  /// The canonical spelling; "plain" for the plain layout.
  std::string str() const;
  bool operator==(const Layout&) const = default;

 private:
  class Parser;

  bool has_leading_ = true;
  std::string dimensions_;
  std::vector<Token> tokens_;
};

}  // namespace opal

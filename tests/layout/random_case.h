// Random layouts and shapes, with every element's offset worked out from the notation's four rules.
// Nothing here uses the parser or Placement.
#pragma once

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

namespace opal {

class Random {
 public:
  explicit Random(unsigned seed) : engine_(seed) {}
  /// Both ends are included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(engine_() % (high - low + 1));
  }
  bool one_in(int n) { return between(1, n) == 1; }

 private:
  std::mt19937 engine_;
};

class RandomCase {
 public:
  explicit RandomCase(Random& random) : element_bytes(1 << random.between(0, 3)) {
    // Dimension 0 is `...`, and 1, 2, 3 are A, B, C.
    const bool has_leading = random.one_in(3);
    std::vector<std::int64_t> sizes = {1};
    if (has_leading) {
      spec = "...";
      tokens_.push_back({0, 0});
      for (auto n = random.between(0, 2); n > 0; --n) {
        sizes[0] *= shape.emplace_back(random.between(1, 3));
      }
    }
    for (std::int64_t d = 1, named = random.between(1, 3); d <= named; ++d) {
      spec += static_cast<char>('A' + d - 1);
      sizes.push_back(shape.emplace_back(random.between(1, 13)));
      insert(random, {d, 0});
      for (auto n = random.between(0, 2); n > 0; --n) insert(random, {d, random.between(1, 5)});
    }
    spec += " ->";
    for (Token& token : tokens_) {
      spec += " " + name_of(token);
      if (random.one_in(8)) spec += "@" + std::to_string(token.align = random.between(1, 8));
      if (random.one_in(8)) spec += "+" + std::to_string(token.skew = random.between(0, 3));
    }
    derive(sizes);
  }

  std::string spec;
  std::vector<std::int64_t> shape;
  std::int64_t element_bytes;
  std::vector<std::int64_t> offsets;  ///< Of the elements in row-major order, in elements.
  std::int64_t span = 1;

 private:
  struct Token {
    std::int64_t dimension, block, align = 1, skew = 0;
  };

  static std::string name_of(const Token& token) {
    if (token.dimension == 0) return "...";
    if (token.block == 0) return {static_cast<char>('A' + token.dimension - 1)};
    return std::to_string(token.block) + static_cast<char>('a' + token.dimension - 1);
  }

  // Appending often keeps neighbours contiguous, which is where digits fuse.
  void insert(Random& random, Token token) {
    const std::int64_t end = std::ssize(tokens_);
    tokens_.insert(tokens_.begin() + (random.one_in(2) ? end : random.between(0, end)), token);
  }

  void derive(const std::vector<std::int64_t>& sizes) {
    std::int64_t count = 1;
    for (const std::int64_t size : sizes) count *= size;
    offsets.assign(count, 0);
    for (std::size_t t = tokens_.size(); t-- > 0;) {
      const Token& token = tokens_[t];
      std::int64_t below = 1, inner = 1;
      for (std::size_t u = token.block == 0 ? 0 : t + 1; u < tokens_.size(); ++u) {
        if (tokens_[u].dimension == token.dimension) {
          below *= std::max<std::int64_t>(tokens_[u].block, 1);
        }
      }
      for (std::size_t d = token.dimension + 1; d < sizes.size(); ++d) inner *= sizes[d];
      const std::int64_t size = sizes[token.dimension];
      const std::int64_t extent = token.block == 0 ? (size + below - 1) / below : token.block;
      while (span % token.align != 0) ++span;
      const std::int64_t stride = span + token.skew;
      for (std::int64_t i = 0; i < count; ++i) {
        offsets[i] += i / inner % size / below % extent * stride;
      }
      span = stride * extent;
    }
  }

  std::vector<Token> tokens_;
};

}  // namespace opal

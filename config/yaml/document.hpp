#pragma once

#include <cstdint>
#include <expected>
#include <string>
#include <string_view>
#include <vector>

#include "base/files/text_file.hpp"

namespace hallpass::config {

/// A YAML value with its aliases resolved. Scalars stay text: yaml-cpp would read 0443 as octal.
struct Node {
  enum class Kind : std::uint8_t { empty, scalar, list, map };

  Kind kind = Kind::empty;
  std::size_t line = 1;
  std::string text;
  std::string key;  ///< For a value in a map. No key occurs twice in one map.
  std::size_t key_line = 1;
  std::vector<Node> children;
};

/// The one document in `text`, bounded in depth and in size.
std::expected<Node, Fault> parse_document(std::string_view text);

}  // namespace hallpass::config

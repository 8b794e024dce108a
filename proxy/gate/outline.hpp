#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace hallpass {

struct Outline {
  std::string text;
  bool cut = false;
};

/// Gives the first `longest` bytes of a long value as they may be shown.
using ShownFront = std::function<std::string(std::string_view value, std::size_t longest)>;

/// JSON without its blanks, in which each string and array has about `each` bytes, and each inner object a few times
/// that. The outermost object keeps all its keys. It ends soon after `most` bytes. The input need not be valid.
Outline outline_of(std::string_view json, std::size_t each, std::size_t most, const ShownFront& front);

}  // namespace hallpass

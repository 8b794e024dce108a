#include "proxy/gate/outline.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

namespace hallpass {
namespace {

constexpr std::string_view json_blanks = " \t\r\n";
/// So that keys and names stay legible.
constexpr std::size_t least_of_a_value = 48;

/// Takes a string with its quotes, a number or word, or one other character.
std::string_view take_json_piece(std::string_view& json) {
  std::size_t length = 1;
  if (json.front() == '"') {
    while (length < json.size() && json[length] != '"') length += json[length] == '\\' ? 2U : 1U;
    ++length;
  } else {
    length = std::max(length, json.find_first_of(",:[]{}\" \t\r\n"));
  }
  const std::string_view piece = json.substr(0, length);
  json.remove_prefix(piece.size());
  return piece;
}

/// Drops what is left of an array or object, up to its closing bracket, and counts the items in that.
std::size_t drop_json_items(std::string_view& json) {
  std::size_t commas = 0;
  bool any = false;
  for (std::size_t depth = 0; !json.empty();) {
    const char next = json.front();
    if ((next == ']' || next == '}') && depth-- == 0) break;
    if (next == '[' || next == '{') ++depth;
    if (next == ',' && depth == 0) ++commas;
    any = any || next > ' ';
    if (next == '"') {
      take_json_piece(json);
    } else {
      json.remove_prefix(1);
    }
  }
  return any ? commas + 1 : 0;
}

}  // namespace

Outline outline_of(std::string_view json, std::size_t each, std::size_t most, const ShownFront& front) {
  struct Level {
    std::size_t full_at;
    std::size_t items = 0;
  };
  const std::size_t longest = std::max(each, least_of_a_value);
  Outline outline;
  std::string& out = outline.text;
  std::vector<Level> levels;
  while (!json.empty() && out.size() <= most) {
    const std::string_view piece = take_json_piece(json);
    const char first = piece.front();
    if (json_blanks.contains(first)) continue;
    if (piece.size() > longest) {
      const std::string_view quote = first == '"' ? "\"" : "";
      out +=
          fmt::format("{}{}[cut: {} more bytes]", front(piece, longest), quote, piece.size() - longest - quote.size());
      outline.cut = true;
      continue;
    }
    out += piece;
    if (first == '[' || first == '{') {
      const std::size_t own = first == '['     ? out.size() + (levels.empty() ? 16 : 1) * each
                              : levels.empty() ? SIZE_MAX
                                               : out.size() + 8 * each;
      levels.push_back({levels.empty() ? own : std::min(own, levels.back().full_at)});
    } else if (levels.empty()) {
      continue;
    } else if (first == ',') {
      ++levels.back().items;
    } else {
      if (first == ']' || first == '}') levels.pop_back();
      continue;
    }
    if (out.size() < levels.back().full_at) continue;
    if (const std::size_t more = drop_json_items(json); more > 0) {
      out += fmt::format("[cut: {} of {} items]", more, levels.back().items + more);
      outline.cut = true;
    }
  }
  outline.cut = outline.cut || !json.empty();
  return outline;
}

}  // namespace hallpass

#include "grants/rules/glob.hpp"

#include <algorithm>
#include <cstring>

#include "base/text/words.hpp"
#include "grants/rules/path.hpp"

namespace hallpass {
namespace {

/// Taking each inner piece at its first place loses no match, so nothing is tried twice.
bool matches_glob(std::string_view pattern, std::string_view text) {
  const std::size_t first = pattern.find(Glob::wildcard);
  if (first == std::string_view::npos) return pattern == text;
  const std::size_t last = pattern.rfind(Glob::wildcard);
  const std::string_view ending = pattern.substr(last + 1);
  if (text.size() < first + ending.size()) return false;
  if (!text.starts_with(pattern.substr(0, first)) || !text.ends_with(ending)) return false;
  text = text.substr(first, text.size() - first - ending.size());
  for (std::size_t at = first; at < last;) {
    const std::string_view piece = pattern.substr(at + 1, pattern.find(Glob::wildcard, at + 1) - at - 1);
    // Unlike `find`, it is linear on any input.
    const void* found = ::memmem(text.data(), text.size(), piece.data(), piece.size());
    if (found == nullptr) return false;
    text = {static_cast<const char*>(found) + piece.size(), text.end()};
    at += piece.size() + 1;
  }
  return true;
}

}  // namespace

Spelling::Spelling(std::string written) : text(std::move(written)) {
  const bool is_encoded = std::ranges::any_of(text, [](char c) { return c == '%' || (c & 0x80) != 0; });
  std::string plain = lowered(trimmed(is_encoded ? fully_decoded(text) : text));
  std::ranges::replace(plain, '\\', '/');
  climbs = plain.contains('\0');
  if (plain.starts_with('/')) folded = "/";
  for (const std::string_view segment : split(plain, '/')) {
    if (segment.empty() || segment == ".") continue;
    climbs = climbs || trimmed(segment.substr(0, segment.find_first_of(";?#"))) == "..";
    folded.append(segment).append(segment.end() == std::string_view(plain).end() ? "" : "/");
  }
}

Glob::Glob(std::string pattern) : pattern_(std::move(pattern)), folded_(Spelling(pattern_).folded) {}

Truth Glob::test(const Spelling& subject) const {
  // Where a subject leads is nothing to a pattern that fixes neither its start nor a segment.
  const bool astray = subject.climbs && (!pattern_.starts_with(wildcard) || pattern_.contains('/'));
  if (matches_glob(pattern_, subject.text) && (!astray || is_literal())) return Truth::yes;
  const std::string_view folded = subject.folded;
  const bool resembles = matches_glob(folded_, folded) ||
                         (folded.ends_with('/') && matches_glob(folded_, folded.substr(0, folded.size() - 1)));
  return astray || resembles ? Truth::unsure : Truth::no;
}

Spelling Glob::sample() const {
  std::string text = pattern_;
  std::ranges::replace(text, wildcard, foreign);
  return Spelling(std::move(text));
}

}  // namespace hallpass

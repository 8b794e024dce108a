#pragma once

#include <expected>
#include <string>
#include <string_view>

#include "grants/reason.hpp"

namespace hallpass::wire {

/// Nothing, or why a body may go no further.
using Passage = std::expected<void, Reason>;

/// Sees a body's content on its way, and may change it, hold some of it back, or stop it.
class ContentFilter {
 public:
  ContentFilter() = default;
  ContentFilter(const ContentFilter&) = delete;
  ContentFilter& operator=(const ContentFilter&) = delete;
  virtual ~ContentFilter() = default;

  /// Appends to `out` what may go on.
  virtual Passage pass(std::string_view content, std::string& out) = 0;
  /// Appends what is left. `trailers` are whole lines.
  virtual Passage finish(std::string& out, std::string& trailers) = 0;
  /// It holds nothing, and has no use for the rest of the content, which may then go around it.
  virtual bool satisfied() const = 0;
};

}  // namespace hallpass::wire

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "proxy/wire/content_filter.hpp"

// Finding and masking known strings in a stream. No I/O.
namespace hallpass::inspect {

using Needles = std::vector<std::string_view>;

/// A value as it is, and as it looks inside a URL, a JSON string or base64 text.
std::vector<std::string> spellings_of(std::string_view value);

bool contains_any(std::string_view text, const Needles& needles);
/// Overwrites each needle in `text` from `from` on, at equal length. True if there was one.
bool mask(std::string& text, const Needles& needles, std::size_t from = 0);

/// Passes a stream on with some needles masked, and stops at others, wherever its pieces divide them.
class Sieve final : public wire::ContentFilter {
 public:
  /// Both lists must outlive it.
  Sieve(const Needles& masked, const Needles& refused) : masked_(masked), refused_(refused) {}

  /// From each piece of at least this size, holds back the last word, whether or not a needle starts that way.
  ///
  /// Whoever writes a stream and sees what comes out could otherwise guess a needle byte by byte, from what is held.
  void hold_words(std::size_t least_piece) { least_piece_ = least_piece; }

  /// Appends to `out` all but what may be the start of a masked needle. At a refused one it appends nothing, and fails
  /// with `secret_in_request`. What is held back never depends on the refused ones' content.
  wire::Passage pass(std::string_view piece, std::string& out) override;
  wire::Passage finish(std::string& out, std::string& trailers) override;
  bool satisfied() const override { return masked_.empty() && refused_.empty(); }

  bool has_masked() const { return has_masked_; }

 private:
  const Needles& masked_;
  const Needles& refused_;
  std::string window_;    ///< The end of the stream so far, as far as it may be the start of a needle.
  std::size_t sent_ = 0;  ///< How much of the window has been passed on all the same.
  std::size_t least_piece_ = std::string::npos;
  bool has_masked_ = false;
};

}  // namespace hallpass::inspect

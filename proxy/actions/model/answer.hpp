#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace hallpass::actions::model {

/// Estimates the tokens of the text in a reply's JSON, for one that tells no usage. It errs upwards for prose: a token
/// for every four letters of a word, and one for every other character but a single space.
class AnswerGauge {
 public:
  void start_event() { event_has_text_ = is_text_ = false; }

  /// A character outside the strings.
  void see_mark(char c, std::size_t depth) {
    if (c == '"') {
      string_.clear();
      letters_ = 0;
    } else if (c == ':') {
      is_text_ = std::ranges::count(labels, string_) == 0;
      is_there_ = is_there_ || (depth == 1 && std::ranges::count(answers, string_) > 0);
    } else if (c == ',' || c == '{') {
      is_text_ = false;
    }
  }

  /// A byte of a string.
  void see_letter(char c) {
    if (!is_text_) {
      if (string_.size() < longest_key) string_ += c;
      return;
    }
    if (!std::exchange(event_has_text_, true)) ++pieces_;
    const bool is_letter = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
    const bool goes_on = (static_cast<unsigned char>(c) & 0xc0U) == 0x80;
    if (is_letter ? letters_ % 4 == 0 : !goes_on && (c != ' ' || after_space_)) ++tokens_;
    letters_ = is_letter ? letters_ + 1 : 0;
    after_space_ = c == ' ';
  }

  /// False for a reply that only says that work has begun, as a batch's does.
  bool is_there() const { return is_there_; }
  std::uint64_t tokens() const { return std::max(tokens_, pieces_); }
  /// The events that had text, and so at least a token each.
  std::uint64_t pieces() const { return pieces_; }

 private:
  static constexpr std::size_t longest_key = 24;
  static constexpr auto answers = std::to_array<std::string_view>(
      {"choices", "candidates", "content", "delta", "message", "completion", "generation", "done"});
  /// Keys whose strings are not the model's words.
  static constexpr auto labels = std::to_array<std::string_view>({"id",
                                                                  "object",
                                                                  "model",
                                                                  "modelVersion",
                                                                  "responseId",
                                                                  "role",
                                                                  "type",
                                                                  "system_fingerprint",
                                                                  "service_tier",
                                                                  "finish_reason",
                                                                  "finishReason",
                                                                  "stop_reason",
                                                                  "obfuscation",
                                                                  "created_at",
                                                                  "provider",
                                                                  "signature",
                                                                  "thoughtSignature",
                                                                  "data",
                                                                  "url",
                                                                  "token",
                                                                  "p"});

  std::string string_;
  std::uint64_t tokens_ = 0;
  std::uint64_t pieces_ = 0;
  std::size_t letters_ = 0;
  bool is_text_ = false;
  bool after_space_ = false;
  bool event_has_text_ = false;
  bool is_there_ = false;
};

}  // namespace hallpass::actions::model

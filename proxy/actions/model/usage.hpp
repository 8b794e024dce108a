#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "proxy/actions/model/answer.hpp"
#include "proxy/wire/content_filter.hpp"

namespace hallpass::actions::model {

/// Finds what a call has cost in its reply, which passes unchanged and at once. It follows the JSON's structure, so
/// that nothing that a model writes can pass for usage, and keeps only the usage itself.
class UsageWatch final : public wire::ContentFilter {
 public:
  enum class Format : std::uint8_t { json, events, amazon_frames };

  struct Call {
    std::uint64_t reserved = 0;
    std::uint64_t input = 0;
    /// Reasoning is paid for but not shown, so a budget gets nothing back for an answer that is short.
    bool is_budgeted = true;
  };

  /// `settle` must outlive it. It is not called for a reply that has neither usage nor an answer.
  UsageWatch(Format format, Call call, const std::function<void(std::uint64_t)>& settle)
      : settle_(settle), call_(call), format_(format) {}

  wire::Passage pass(std::string_view content, std::string& out) override;
  wire::Passage finish(std::string& out, std::string& trailers) override;
  bool satisfied() const override { return false; }
  std::size_t held() const { return usage_.capacity() + frame_.capacity(); }

  /// The largest figures so far: input, cache writes, cache reads, output, thoughts, tools' input.
  using Parts = std::array<std::uint64_t, 6>;

 private:
  /// The member of the outermost object that the scan is in.
  enum class Envelope : std::uint8_t { none, first_message, last_response, chunk };

  void scan_frames(std::string_view content);
  void scan_payload(std::string_view payload);
  void scan(std::string_view text);
  std::size_t scan_string(std::string_view text);
  void step(char c);
  void open(char bracket);
  void take_usage();
  void start_afresh();
  void settle();
  void tell(std::uint64_t cost);

  const std::function<void(std::uint64_t)>& settle_;
  Call call_;
  AnswerGauge answer_;
  std::uint64_t told_ = 0;
  Parts parts_{};
  std::uint64_t cost_ = 0;
  std::string word_;   ///< The start of the last string, or of a line outside the JSON.
  std::string usage_;  ///< While `usage_depth_` is set.
  std::string frame_;
  std::size_t frame_left_ = 0;  ///< Of a frame that is too long to be kept.
  std::size_t events_ = 0;
  std::size_t depth_ = 0;
  std::size_t usage_depth_ = 0;
  Format format_;
  Envelope envelope_ = Envelope::none;
  char last_ = '\n';
  bool in_string_ = false;
  bool escaped_ = false;
  bool message_started_ = false;
  bool failed_ = false;  ///< The first event was an error.
};

}  // namespace hallpass::actions::model

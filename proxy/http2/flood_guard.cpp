#include "proxy/http2/flood_guard.hpp"

#include <nghttp2/nghttp2.h>

#include <algorithm>

namespace hallpass::http2 {
namespace {

constexpr std::int64_t frames_per_second = 200;
constexpr std::int64_t resets_per_second = 50;
/// A peer may answer a whole window of small frames at once.
constexpr std::int64_t max_earned_frames = 1'000'000;

}  // namespace

void FloodGuard::received(std::string_view bytes, net::SteadyTime now) {
  if (!flooded()) refill(now);
  while (!bytes.empty() && !flooded()) {
    if (skip_ > 0) {
      const std::size_t skipped = std::min(skip_, bytes.size());
      bytes.remove_prefix(skipped);
      skip_ -= skipped;
      continue;
    }
    header_[header_size_++] = static_cast<std::uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    if (header_size_ == header_.size()) count_frame();
  }
}

/// RFC 9113 section 4.1.
void FloodGuard::count_frame() {
  header_size_ = 0;
  skip_ = std::size_t{header_[0]} << 16U | std::size_t{header_[1]} << 8U | header_[2];
  const std::uint8_t type = header_[3];
  continuations_ = type == NGHTTP2_CONTINUATION ? continuations_ + 1 : 0;
  if (type != NGHTTP2_DATA || skip_ == 0) --frames_;
}

void FloodGuard::refill(net::SteadyTime now) {
  const auto passed = std::chrono::floor<std::chrono::seconds>(now - refilled_at_);
  refilled_at_ += passed;
  frames_ = std::max(frames_, std::min(frame_burst, frames_ + passed.count() * frames_per_second));
  resets_ = std::min(reset_burst, resets_ + passed.count() * resets_per_second);
}

void FloodGuard::sent(std::size_t length) {
  if (!flooded()) frames_ = std::min(max_earned_frames, frames_ + 8 + static_cast<std::int64_t>(length / 256));
}

void FloodGuard::stream_served() {
  if (!flooded()) resets_ = std::min(reset_burst, resets_ + 1);
}

}  // namespace hallpass::http2

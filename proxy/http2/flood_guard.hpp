#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "proxy/net/loop.hpp"

namespace hallpass::http2 {

/// Notices a peer that causes work without moving messages. It reads the frame headers itself, because nghttp2 does
/// not report the frames that it ignores.
class FloodGuard {
 public:
  /// `preface` bytes come before the first frame.
  FloodGuard(std::size_t preface, net::SteadyTime now) : skip_(preface), refilled_at_(now) {}

  void received(std::string_view bytes, net::SteadyTime now);
  /// A DATA frame held nothing but padding.
  void received_padding() { --frames_; }
  /// A frame of a message, which the peer may answer with window updates, pings and heads.
  void sent(std::size_t length);
  /// The peer reset a stream, or did what makes us reset it. Either frees its place while the request's work goes on.
  void stream_wasted() { --resets_; }
  void stream_served();

  bool flooded() const { return frames_ < 0 || resets_ < 0 || continuations_ > max_continuations; }

 private:
  static constexpr std::int64_t frame_burst = 2000;
  static constexpr std::int64_t reset_burst = 500;
  static constexpr unsigned max_continuations = 32;

  void refill(net::SteadyTime now);
  void count_frame();

  std::array<std::uint8_t, 9> header_{};
  std::size_t header_size_ = 0;
  std::size_t skip_;
  net::SteadyTime refilled_at_;
  std::int64_t frames_ = frame_burst;
  std::int64_t resets_ = reset_burst;
  unsigned continuations_ = 0;
};

}  // namespace hallpass::http2

#pragma once

#include <cstddef>

#include "bench/load/loop.hpp"

namespace hallpass::bench {

inline constexpr std::size_t body_size = 1024;
inline constexpr std::size_t download_size = std::size_t{32} << 20;

/// Every payload is cut from this text. A download repeats it.
std::string_view pattern();

/// The server behind the proxy. A connection's first byte picks what it speaks: 'E' echoes, 'B' sends one download
/// for each byte, and 'G' is HTTP, where /download is a download and any other path a small body.
class Origin final : public Watcher {
 public:
  explicit Origin(std::uint16_t port);
  void on_events(std::uint32_t events) override;

  std::size_t connections = 0;
  std::size_t requests = 0;

 private:
  int listener_;
};

}  // namespace hallpass::bench

#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "control/api/admin_api.hpp"
#include "proxy/net/thread.hpp"

namespace hallpass::control {

inline constexpr std::size_t max_event_streams = 32;

/// GET /v1/events. Each stream reads the log's files at its reader's pace, so writers do nothing for it and a slow
/// reader misses nothing. Destroy it once the loop has stopped.
class Events {
 public:
  /// Adds the route.
  Events(AdminApi& api, net::Loop& loop, std::filesystem::path log_directory);

 private:
  void open_stream(const Call& call);

  net::Loop& loop_;
  /// Each stream holds a reference, which is how they are counted.
  const std::shared_ptr<const std::filesystem::path> directory_;
  /// Finding a place in a compressed file takes long, and revocations must not wait. The first stream starts it.
  std::optional<net::Thread> reading_;
};

}  // namespace hallpass::control

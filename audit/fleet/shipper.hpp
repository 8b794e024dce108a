#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "audit/write/log.hpp"

namespace hallpass::audit::fleet {

struct ShipperOptions {
  std::string address;  ///< As libpq takes it.
  std::string node;
  /// How often it makes sure, with nothing to send, that the database still has what it was sent.
  Duration recheck = std::chrono::seconds(5);
  Duration last_flush = std::chrono::seconds(3);
};

struct Backlog {
  std::uint64_t records = 0;
  Duration age{};  ///< Of the oldest of them.
};

/// Copies a log to the fleet's database from a thread of its own, which reads the log's files. Writers do nothing
/// for it. The database alone knows how far it has come, so there is no state to lose or to disagree with it.
class Shipper {
 public:
  /// `log` and `clock` must outlive it.
  Shipper(Log& log, std::filesystem::path directory, const Clock& clock, ShipperOptions options);
  /// Signs what is written, and ships it for up to `last_flush`.
  ~Shipper();
  Shipper(const Shipper&) = delete;
  Shipper& operator=(const Shipper&) = delete;

  /// What the database lacks. Until that has answered once, the records since this shipper began.
  Backlog backlog() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace hallpass::audit::fleet

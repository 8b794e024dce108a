#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <vector>

#include "control/fleet/database_thread.hpp"
#include "store/postgres/shared_store.hpp"

namespace hallpass::control {

/// The thread that writes to the shared store and follows its log, so that no other thread waits for the database.
/// It works in rounds: a job's writes, if there is one, and then one reading of the log.
class Link {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Job {
    postgres::Upkeep upkeep;
    std::optional<postgres::Proposal> proposal;
    Instant now;
  };

  struct Round {
    Time began;
    std::optional<Job> job;
    Result<void> kept;
    Result<bool> accepted = false;
    Result<postgres::News> news;
    bool reconnected = false;                        ///< The news is the first of a new session.
    std::vector<std::function<void(bool)>> waiters;  ///< To be called once the news is in force.
  };

  /// `deliver` is called on the link's thread, with each round in turn.
  Link(postgres::SharedStore& store, Duration heartbeat, std::function<void(Round)> deliver);

  void start();
  /// Breaks off what is under way. The store is the caller's again afterwards.
  void stop() { thread_.stop(); }

  /// One at a time: the next may be sent once a round has brought this one back.
  void send(Job job);
  /// Hands `done` to a round that begins after this call. While rounds fail, it is told so at once.
  void catch_up(std::function<void(bool)> done);

 private:
  void run();
  void work(Round& round);
  void rest(Time began, bool failed);

  postgres::SharedStore& store_;
  const Duration heartbeat_;
  const std::function<void(Round)> deliver_;
  postgres::Signal wake_;

  // Under the thread's lock.
  std::optional<Job> job_;
  std::vector<std::function<void(bool)>> waiters_;
  bool failing_ = false;
  DatabaseThread thread_{store_.stop()};
};

}  // namespace hallpass::control

#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <shared_mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "config/alerts.hpp"
#include "proxy/gate/ruling.hpp"

namespace hallpass::control {

using config::AlertAction;
using config::AlertKind;

/// Whose deed an alert is about. All of it is empty where no grant is to blame.
struct Suspect {
  std::string grant;  ///< The root of the delegation, which answers for all below it.
  std::string task;
  std::string by_grant;  ///< The one whose token was used.
  std::string by_task;
};

struct Alert {
  std::string when;
  AlertAction action = AlertAction::notify;
  Suspect suspect;
  std::string detail;
  std::string decision;               ///< The one that set it off, if one did.
  std::vector<std::string> contacts;  ///< For `new_host`: what to remember, as `remember` takes it.
};

/// Holds what happens against the alert rules. Any thread may call it.
///
/// Everything is counted for the root of a delegation, so that a task gains nothing by spreading its deeds over
/// children. A rule gives one alert for a root in each window, which bounds both the state and the alerts.
class AlertWatch {
 public:
  /// `wake` is called, with a lock held, when an alert is the first to wait for `take`.
  explicit AlertWatch(std::function<void()> wake) : wake_(std::move(wake)) {}

  /// The counts start again if the rules differ.
  void configure(const std::vector<config::AlertRule>& rules);

  /// Unless there is a rule for `host` or `new_host`, an allow costs one atomic load.
  void observe(const Ruling& ruling) {
    if (ruling.reason != Reason::allowed || watches_allows_.load(std::memory_order_relaxed)) examine(ruling);
  }
  /// One event for the rules of that kind.
  void count(AlertKind kind, const Suspect& suspect, const std::string& detail, Instant now);
  /// A root that is in use and has sent `bytes_up` in all, for the rules of `upload` and `duration`.
  void measure(const Grant& root, std::uint64_t bytes_up, Instant now);
  /// The log's disk, for the rules of `disk`.
  void measure_disk(std::uint64_t free, std::uint64_t size, Instant now);
  /// An alert that needs no rule and has no grant: one a minute for each `when`.
  void announce(const std::string& when, std::string detail, Instant now);

  /// Forgets a root's counts. Uploads and durations are measured from here on.
  void clear(const std::string& root, std::uint64_t bytes_up, Instant now);
  void remember(const std::string& contact);

  /// Reports the new hosts that a window held back, and drops counts that have run out.
  void sweep(Instant now);
  /// Drops what is kept for roots that fail the test.
  void keep_only(const std::function<bool(const std::string&)>& is_live);

  std::vector<Alert> take();

 private:
  /// Where one rule stands with one root or source.
  struct Tally {
    std::deque<std::pair<Instant, std::uint64_t>> events;  ///< In slices of the window, each with its start.
    std::uint64_t total = 0;
    Instant quiet_until;
    Suspect suspect;
    std::set<std::string> new_hosts;  ///< Contacts that wait for the end of the quiet.
  };
  using Tallies = std::map<std::pair<std::string, std::size_t>, Tally>;  ///< By subject and rule.

  /// Where a root's uploads and duration are measured from.
  struct Mark {
    std::uint64_t bytes_up = 0;
    Instant at;
  };

  void examine(const Ruling& ruling);
  bool is_of_note(const Ruling& allowed) const;
  void examine_grant(const Ruling& ruling);
  void examine_stranger(const Ruling& ruling);
  bool is_new(const std::string& contact) const;
  void add_new_host(std::size_t rule, const Ruling& ruling);
  void report_new_hosts(std::size_t rule, Tally& tally, Instant now);
  void add_contact(const std::string& contact);

  /// Both return whether an alert is due, and then begin the quiet.
  bool add_event(Tally& tally, std::size_t rule, Instant now) const;
  bool begin_quiet(Tally& tally, std::size_t rule, Instant now) const;
  Alert& raise(std::size_t rule, Suspect suspect, std::string detail);
  Alert& enqueue(Alert alert);

  std::function<void()> wake_;
  std::atomic<bool> watches_allows_{false};
  mutable std::shared_mutex mutex_;
  std::vector<config::AlertRule> rules_;
  Tallies roots_;
  Tallies sources_;
  std::map<std::string, Instant> announced_;
  std::unordered_map<std::string, Mark> cleared_;
  std::map<std::pair<std::string, std::size_t>, Mark> alerted_;
  std::unordered_map<std::string, std::set<std::string, std::less<>>> contacts_;  ///< Hosts by scope.
  std::size_t contact_count_ = 0;
  std::vector<Alert> waiting_;
};

}  // namespace hallpass::control

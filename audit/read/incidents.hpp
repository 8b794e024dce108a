#pragma once

#include <boost/json/array.hpp>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/units.hpp"

namespace hallpass::audit {

/// Works out, from events in log order, how soon each grant that raised an alert or was suspended lost its access.
class Incidents {
 public:
  struct Event {
    Instant time;
    std::string_view grant;
    std::string_view task;
  };

  /// It follows at most `most` grants and keeps as many incidents.
  explicit Incidents(std::size_t most) : most_(most) {}

  void denied(const Event& event);
  /// `culprit` is the descendant whose requests raised the alert, if it was not the grant itself.
  void alerted(const Event& event, std::string_view culprit);
  /// `change` is the `event` of a grant record.
  void changed(const Event& event, std::string_view change, std::string_view actor);
  void set_lockdown(bool on, Instant time, std::string_view actor);

  /// The incidents, the earliest first. Call it once.
  boost::json::array finish();
  bool truncated() const { return truncated_; }

 private:
  struct Case {
    std::string grant;
    std::string task;
    std::optional<Instant> first_denial;
    std::optional<Instant> first_alert;
    std::optional<Instant> contained;
    std::string how;
    std::string actor;

    bool is_incident() const { return first_alert || how == "suspended"; }
    void contain(Instant time, std::string_view change, std::string_view by);
  };

  Case* open(const Event& event);
  void close(const std::string& grant);

  std::size_t most_;
  std::unordered_map<std::string, Case> open_;
  std::deque<std::string> ended_;
  std::vector<Case> incidents_;
  bool truncated_ = false;
};

}  // namespace hallpass::audit

#pragma once

#include <boost/json/object.hpp>
#include <expected>
#include <functional>
#include <optional>
#include <string>

#include "control/ledger.hpp"

namespace hallpass::control {

/// The switch that refuses and cuts everything. It is part of the published policy, so replay sees it too.
class Lockdown {
 public:
  Lockdown(const GrantServices& services, GrantService& grants, Ledger& ledger, std::function<void()> recheck_all)
      : services_(services), grants_(grants), ledger_(ledger), recheck_all_(std::move(recheck_all)) {}

  Result<void> restore(const Document& document);
  /// Records the operator's policy and puts it in force, with the switch as it stands.
  void publish(Policy policy);

  /// Holds at once. Returns whether it is durable, too.
  bool impose(const std::string& actor);
  /// Holds only once it is stored and recorded.
  std::expected<void, Objection> lift(const std::string& actor);

  bool is_on() const { return state_.on; }
  bool is_stored() const;
  /// "on", and who last moved the switch, and when.
  boost::json::object view() const { return state_.view(); }

 private:
  struct State {
    bool on = false;
    std::string actor;
    std::optional<Instant> since;

    boost::json::object view() const;
    Document document() const;
  };

  void change_to(State state);

  const GrantServices& services_;
  GrantService& grants_;
  Ledger& ledger_;
  std::function<void()> recheck_all_;
  State state_;
};

}  // namespace hallpass::control

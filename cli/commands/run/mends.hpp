#pragma once

#include <optional>
#include <string>

#include "cli/commands/audit/traffic.hpp"
#include "cli/commands/run/plan.hpp"
#include "grants/decide.hpp"

namespace hallpass::cli {

/// What the user can do about a refusal. At most one of the two is set.
struct Mend {
  std::string flag;
  std::string remark;
};

/// Finds what would have helped a run. Each flag is first tried on the policy, so none is named that cannot help.
class Mends {
 public:
  /// With `attached`, the plan's settings are only what this machine's configuration says of the server.
  Mends(const Plan& plan, bool attached);

  Mend for_place(const Place& place, const Visits& visits, Reason reason);
  /// For a request that lacked a rule for its method, its path or some of its actions.
  std::vector<Mend> for_request(const Place& place, const Deed& deed);
  /// For a port of the host's loopback that the command has looked for on its own.
  Mend for_host_port(std::uint16_t port);
  /// For what is not a matter of rules. Empty if there is nothing to say. `place` is null if it is not known.
  std::string remark_on(Reason reason, const Place* place) const;

 private:
  struct Trial;
  Mend first_that_helps(const Trial& trial, const std::vector<std::string>& rules);
  Mend try_rule(const Trial& trial, const Rule& rule);
  const Grant& grant();
  bool resolves_for_upstream(const Place* place) const;
  bool may_live_longer() const;
  std::string flags_against_inspection(const Place* place) const;

  const Plan& plan_;
  const config::Settings& settings_;
  const GrantSpec& spec_;
  const bool attached_;
  const bool confined_;
  std::optional<Grant> grant_;  ///< The run's, drafted when it is first needed.
};

}  // namespace hallpass::cli

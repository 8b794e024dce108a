#pragma once

#include <span>

#include "grants/rules/narrowest.hpp"

// Which rules to name for a request that was recorded or refused. An action is given as its `Action::text`. The task
// wrote the words: none becomes a wildcard, and a rule is printable ASCII, but it needs quoting in a shell or in YAML.
namespace hallpass {

/// Stands where a push has not yet told its ref. A rule with it lets git get as far as telling it.
inline constexpr std::string_view unknown_branch = "BRANCH";

std::optional<Action> action_of(std::string_view text);

/// As `narrowest_rule`, but also for what only serves named actions, and for every date of a hosted tool.
std::optional<Rule> rule_for_action(std::string_view action, const Destination& destination, std::string_view path);

/// For a request that was refused for these `actions`, or else for its method or path. None is much wider than it.
std::vector<Rule> rules_for_refused(const Destination& destination, const HttpLine& line,
                                    std::span<const std::string> actions);

/// The text of one of these rules for its destination's port alone.
std::string on_one_port(const Rule& rule, const Destination& destination);

}  // namespace hallpass

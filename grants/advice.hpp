#pragma once

#include <functional>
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

/// By action: the text of the conditions that rules put on it.
using Provisos = std::map<std::string, std::string, std::less<>>;
/// `weighed` is for these very `actions`. Of several conditions on one action, the longest is taken.
Provisos provisos_of(std::span<const std::string> actions, const Conditions& weighed);
/// The conditions that the action at that index has met, the longest if there are several. Empty if none.
std::string_view conditions_met_by(std::size_t action, const Conditions& weighed);

/// For a rule on actions that has no conditions yet.
std::optional<Rule> with_conditions(const Rule& rule, std::string_view conditions);
/// The same with only the keys of `conditions`. A value that `value_at` does not give is the key in capitals.
using ValueAt = std::function<std::optional<std::string>(std::span<const std::string> keys)>;
std::optional<Rule> with_keys_of(const Rule& rule, std::string_view conditions, const ValueAt& value_at = {});

/// Whether a rule for a method at this path would allow every action of a protocol.
bool is_action_endpoint(std::string_view path);

/// For a request that was refused for these `actions`, or else for its method or path. None is much wider than it.
std::vector<Rule> rules_for_refused(const Destination& destination, const HttpLine& line,
                                    std::span<const std::string> actions, const Provisos& provisos = {});

/// The text of one of these rules for its destination's port alone.
std::string on_one_port(const Rule& rule, const Destination& destination);

}  // namespace hallpass

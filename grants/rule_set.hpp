#pragma once

#include <memory>
#include <span>
#include <vector>

#include "grants/rule.hpp"

namespace hallpass {

struct TimedRule {
  Rule rule;
  Instant expires_at = never;
};

/// What a list has for one destination. Each is the rule that expires last, and of those the first in the list,
/// so one match answers for every moment. Null where there is none.
struct RuleMatch {
  const TimedRule* rule = nullptr;  ///< Covers the host and the port.
  const TimedRule* raw = nullptr;   ///< The same, among the tcp:// rules.
  const TimedRule* host = nullptr;  ///< Covers the host, on whatever port.
};

/// An immutable list of rules, indexed so that a look-up costs the same for ten rules as for ten thousand.
/// Copies share the list, and pointers to its rules live as long as any copy.
class RuleSet {
 public:
  RuleSet() = default;
  explicit RuleSet(std::vector<TimedRule> rules);

  std::span<const TimedRule> rules() const;
  bool empty() const { return rules().empty(); }

  /// Allocates nothing. An IPv4-mapped literal is looked up as the IPv4 address that would be dialled.
  RuleMatch find(const Host& host, std::uint16_t port) const;
  RuleMatch find(const Address& address, std::uint16_t port) const;

  /// Whether the rules that are live at `now` allow everything that `rule` does. Several may share its ports between
  /// them, but each must hold the whole of its network or subdomains. Only tcp:// rules cover a tcp:// rule.
  bool covers(const Rule& rule, Instant now) const;

 private:
  struct Index;
  std::shared_ptr<const Index> index_;
};

}  // namespace hallpass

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

/// An immutable list of rules, indexed so that a look-up costs the same for ten rules as for ten thousand.
/// Copies share the list, and pointers to its rules live as long as any copy.
class RuleSet {
 public:
  RuleSet() = default;
  explicit RuleSet(std::vector<TimedRule> rules);

  std::span<const TimedRule> rules() const;
  bool empty() const { return rules().empty(); }

 private:
  struct Index;
  std::shared_ptr<const Index> index_;
};

}  // namespace hallpass

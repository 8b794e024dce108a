#pragma once

#include <cstdint>
#include <vector>

#include "grants/rules/rule_set.hpp"

namespace hallpass {

/// Of two rules in one list, the one that expires later, or else stands first. Either may be null.
const TimedRule* longer_lived(const TimedRule* a, const TimedRule* b);

/// The rules for one host pattern, flattened into disjoint runs of ports. There are at most 65,535 runs, so a
/// look-up takes at most 16 steps however many rules overlap.
class PortTable {
 public:
  struct Run {
    std::uint16_t first;
    std::uint16_t last;
    const TimedRule* rule;  ///< The longest-lived rule that covers these ports.
    const TimedRule* raw;   ///< The same among the tcp:// rules, or null.
  };

  void add(const TimedRule& rule);
  /// Call once, after the last `add` and before the first `find`.
  void seal();

  const Run* find(std::uint16_t port) const;
  const TimedRule* longest_lived() const { return longest_lived_; }

 private:
  std::vector<Run> runs_;
  const TimedRule* longest_lived_ = nullptr;
};

}  // namespace hallpass

#include "grants/rules/port_table.hpp"

#include <algorithm>
#include <queue>

namespace hallpass {
namespace {

using Run = PortTable::Run;

struct ShorterLived {
  bool operator()(const Run& a, const Run& b) const { return longer_lived(a.rule, b.rule) != a.rule; }
};

/// The ranges that a sweep over the ports has entered, the longest-lived on top.
using Entered = std::priority_queue<Run, std::vector<Run>, ShorterLived>;

void drop_passed(Entered& entered, unsigned port) {
  while (!entered.empty() && entered.top().last < port) entered.pop();
}

}  // namespace

const TimedRule* longer_lived(const TimedRule* a, const TimedRule* b) {
  if (a == nullptr || b == nullptr) return a == nullptr ? b : a;
  if (a->expires_at != b->expires_at) return a->expires_at > b->expires_at ? a : b;
  return std::min(a, b);
}

void PortTable::add(const TimedRule& rule) {
  longest_lived_ = longer_lived(longest_lived_, &rule);
  for (const PortRange& range : rule.rule.ports()) {
    runs_.push_back({range.first, range.last, &rule, rule.rule.raw() ? &rule : nullptr});
  }
}

void PortTable::seal() {
  std::ranges::sort(runs_, {}, &Run::first);
  const auto overlap = [](const Run& a, const Run& b) { return a.last >= b.first; };
  if (std::ranges::adjacent_find(runs_, overlap) == runs_.end()) return;

  std::vector<Run> disjoint;
  Entered all;
  Entered raw;
  auto next = runs_.begin();
  for (unsigned port = 0; next != runs_.end() || !all.empty();) {
    if (all.empty()) port = next->first;
    for (; next != runs_.end() && next->first == port; ++next) {
      all.push(*next);
      if (next->raw != nullptr) raw.push(*next);
    }
    // The winners hold until one of them ends or another range begins.
    Run run{static_cast<std::uint16_t>(port), all.top().last, all.top().rule, raw.empty() ? nullptr : raw.top().rule};
    if (!raw.empty()) run.last = std::min(run.last, raw.top().last);
    if (next != runs_.end()) run.last = std::min(run.last, static_cast<std::uint16_t>(next->first - 1));
    disjoint.push_back(run);
    port = run.last + 1U;
    drop_passed(all, port);
    drop_passed(raw, port);
  }
  runs_ = std::move(disjoint);
}

const PortTable::Run* PortTable::find(std::uint16_t port) const {
  const auto run = std::ranges::lower_bound(runs_, port, {}, &Run::last);
  return run != runs_.end() && run->first <= port ? &*run : nullptr;
}

}  // namespace hallpass

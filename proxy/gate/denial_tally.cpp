#include "proxy/gate/denial_tally.hpp"

namespace hallpass {
namespace {

/// Past this many in one second, all further sources count as one.
constexpr std::size_t max_sources = 1000;

}  // namespace

std::optional<audit::DecisionId> DenialTally::count(const Ruling& denial, std::uint64_t per_second) {
  if (per_second == 0) return std::nullopt;
  const bool anonymous = denial.authority.grants.empty();
  std::string key = anonymous ? denial.attempt.client.address.text() : denial.authority.grants.front()->grant.id;

  const std::lock_guard lock(mutex_);
  if (denial.decided_at - second_began_ >= std::chrono::seconds(1)) {
    second_began_ = denial.decided_at;
    this_second_.clear();
  }
  if (anonymous && this_second_.size() >= max_sources && !this_second_.contains(key)) key = "*";
  if (++this_second_[key] <= per_second) return std::nullopt;

  key += ' ';
  key += name(denial.reason);
  Ruling& first = counted_.try_emplace(std::move(key), denial).first->second;
  ++first.count;
  return first.id;
}

std::vector<Ruling> DenialTally::collect() {
  const std::lock_guard lock(mutex_);
  std::vector<Ruling> rulings;
  rulings.reserve(counted_.size());
  for (auto& [key, ruling] : counted_) rulings.push_back(std::move(ruling));
  counted_.clear();
  return rulings;
}

}  // namespace hallpass

#pragma once

#include <string>
#include <utility>

#include "audit/record/records.hpp"
#include "bench/system.hpp"

// Grants, requests and records like those of a build job.
namespace hallpass::bench {

template <class T>
T must(Result<T> result) {
  if (!result) fail(result.error());
  return std::move(*result);
}

/// A day's grant with `rules` rules, which are names and wildcards in turn.
Grant sample_grant(std::size_t rules, Instant now);
/// A request that the rule at `index` of a sample grant allows.
Request sample_request(std::size_t index);

/// Enters the batch, and waits until it is written, as a request does.
bool write(audit::Log& log, const audit::Batch& batch);

/// Makes the two records of an allowed tunnel.
class SampleTunnels {
 public:
  /// `grant` must outlive this.
  SampleTunnels(const Policy& policy, std::uint64_t policy_record, const Grant& grant, std::uint64_t grant_record);

  audit::DecisionId add(audit::Batch& batch, Instant now);

 private:
  const Grant& grant_;
  Request request_ = sample_request(0);
  Address answer_;
  std::string digest_;
  std::array<std::uint64_t, 2> basis_;
  audit::DecisionIds ids_;
};

}  // namespace hallpass::bench

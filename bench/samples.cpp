#include "bench/samples.hpp"

#include <fmt/core.h>

#include <future>

#include "grants/issue.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::bench {

Grant sample_grant(std::size_t rules, Instant now) {
  GrantSpec spec{.task = "build-412", .ttl = std::chrono::hours(24)};
  for (std::size_t i = 0; i < rules; ++i) {
    spec.allow.push_back({fmt::format("{}.service{:05}.example.com", i % 2 == 0 ? "api" : "*", i)});
  }
  auto grant = draft_grant(spec, {}, {}, now);
  if (!grant) fail(grant.error().detail);
  grant->id = new_id("g_");
  grant->issued_by = "uid:1000(ci)";
  return std::move(*grant);
}

Request sample_request(std::size_t index) {
  return {Destination::parse(fmt::format("api.service{:05}.example.com:443", index)).value(),
          Address::parse("10.200.0.5").value()};
}

bool write(audit::Log& log, const audit::Batch& batch) {
  const std::uint64_t end = log.enter(batch) + batch.count;
  const auto heard = std::make_shared<std::promise<void>>();
  log.when_written([heard] { heard->set_value(); });
  heard->get_future().wait();
  return log.is_written(end);
}

SampleTunnels::SampleTunnels(const Policy& policy, std::uint64_t policy_record, const Grant& grant,
                             std::uint64_t grant_record)
    : grant_(grant),
      // Public, so that a receipt's verifier allows it again. It is only ever written down.
      answer_(Address::parse("93.184.215.14").value()),
      digest_(policy_digest(policy)),
      basis_{policy_record, grant_record} {}

audit::DecisionId SampleTunnels::add(audit::Batch& batch, Instant now) {
  const audit::DecisionId id = ids_.next(now);
  audit::add(batch, audit::DecisionRecord{.id = id,
                                          .decided_at = now,
                                          .task = grant_.task,
                                          .root_task = grant_.task,
                                          .grant = grant_.id,
                                          .client = {request_.client, 40312},
                                          .via = "connect",
                                          .method = "CONNECT",
                                          .destination = &request_.destination,
                                          .addresses = {&answer_, 1},
                                          .rule = grant_.allow.rules().front().rule.text(),
                                          .policy = digest_,
                                          .basis = basis_});
  audit::add(batch, audit::CloseRecord{.decision = id,
                                       .task = grant_.task,
                                       .peer = Endpoint{answer_, 443},
                                       .status = 200,
                                       .bytes_up = 1843,
                                       .bytes_down = 48211,
                                       .duration = Duration(212)});
  return id;
}

}  // namespace hallpass::bench

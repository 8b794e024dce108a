// Fills a state directory's audit log through the server's own writer, and prints the ids of decisions from all
// over it, one a line. A new grant starts every thousand records.
//
//   bench_make_log STATE_DIR RECORDS

#include <fmt/core.h>

#include "base/system_clock.hpp"
#include "bench/samples.hpp"

namespace hallpass::bench {
namespace {

constexpr std::uint64_t tunnels_per_grant = 500;

void make_log(const std::filesystem::path& state, std::uint64_t records) {
  const SystemClock clock;
  const auto log = must(audit::Log::open(state / "audit", {}, clock));
  const Policy policy;
  const std::uint64_t policy_record = log->enter(audit::policy_record(policy));
  audit::Batch batch;
  for (std::uint64_t written = 1; written < records; written += 1 + batch.count) {
    const Grant grant = sample_grant(10, clock.now());
    const std::uint64_t grant_record = log->enter(audit::grant_record("created", grant, grant.issued_by));
    SampleTunnels tunnels(policy, policy_record, grant, grant_record);
    batch.clear();
    audit::DecisionId last;
    for (std::uint64_t i = 0; i < tunnels_per_grant; ++i) last = tunnels.add(batch, clock.now());
    if (!write(*log, batch)) fail("the log is not writable");
    fmt::print("{}\n", last.text());
  }
  if (!log->flush()) fail("the log could not be put on disk");
}

}  // namespace
}  // namespace hallpass::bench

int main(int argc, char** argv) {
  using namespace hallpass::bench;
  if (argc != 3) fail("usage: bench_make_log STATE_DIR RECORDS");
  make_log(argv[1], leading_number<std::uint64_t>(argv[2]));
}

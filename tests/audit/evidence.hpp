#pragma once

#include <functional>
#include <string>
#include <vector>

#include "audit/proof/keys.hpp"
#include "audit/proof/receipt.hpp"
#include "grants/terms/json.hpp"
#include "tests/audit/fixture.hpp"

namespace hallpass::audit {

inline RuleSet rules(const std::vector<std::string>& texts, ListKind list) {
  std::vector<TimedRule> all;
  all.reserve(texts.size());
  for (const std::string& text : texts) all.push_back({must(Rule::parse(text, list))});
  return RuleSet(std::move(all));
}

struct Entered {
  Grant grant;
  std::vector<std::uint64_t> basis;
};

class Evidence : public LogFixture {
 protected:
  void SetUp() override { run(); }

  void run() {
    start();
    key = must(verifier_key(directory, {}));
    policy_seq = log->enter(policy_record(policy));
  }

  Entered issue(const std::string& task, const std::vector<std::string>& allow, const Entered* parent = nullptr) {
    Entered entered{{.id = "g-" + task,
                     .task = task,
                     .parent = parent != nullptr ? parent->grant.id : "",
                     .issued_by = "uid:1000",
                     .created_at = clock.now(),
                     .expires_at = clock.now() + 1h,
                     .allow = rules(allow, ListKind::allow)},
                    parent != nullptr ? parent->basis : std::vector{policy_seq}};
    entered.basis.insert(entered.basis.begin() + 1, log->enter(grant_record("created", entered.grant, "uid:1000")));
    return entered;
  }

  /// Records the reason that it is told to, right or wrong.
  std::string record(const Entered& by, const std::string& where, Reason reason, const char* address = nullptr,
                     const Facts& facts = {}, Duration written_after = 0ms) {
    clock.advance(1ms);
    const Destination destination = *Destination::parse(where);
    std::vector<Address> addresses;
    if (address != nullptr) addresses.push_back(Address::parse(address).value_or(Address()));
    const std::string digest = policy_digest(policy);
    const DecisionId id = ids.next(clock.now());
    Batch batch;
    add(batch, DecisionRecord{.id = id,
                              .decided_at = clock.now(),
                              .task = by.grant.task,
                              .grant = by.grant.id,
                              .via = via,
                              .method = line.method,
                              .destination = &destination,
                              .path = line.path,
                              .addresses = addresses,
                              .reason = reason,
                              .policy = digest,
                              .basis = by.basis,
                              .facts = facts});
    clock.advance(written_after);
    EXPECT_TRUE(write(batch));
    return std::string(id.text());
  }

  std::string allowed(const Entered& by) { return record(by, "a.example.com:443", Reason::allowed, public_address); }

  std::string receipt(const std::string& id) {
    log->flush();
    return must(prove(directory, id));
  }

  /// Closes a file of that many more records.
  void close_file(int count) {
    fill(count);
    LogOptions small = options;
    small.file_size = 1;
    log->reconfigure(small);
    ASSERT_TRUE(log->flush());
    log->reconfigure(options);
  }

  void tidy_until(const std::function<bool(const Segment& oldest)>& done) {
    log->reconfigure(options);
    ASSERT_TRUE(eventually([&] { return done(must(list_segments(directory)).at(0)); }));
    log->reconfigure({});
  }

  static constexpr const char* public_address = "8.8.8.8";
  std::string_view via = "connect";
  HttpLine line;
  Policy policy;
  std::uint64_t policy_seq = 0;
  DecisionIds ids;
  VerifierKey key;
};

}  // namespace hallpass::audit

#include "grants/terms/fields.hpp"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "grants/issue.hpp"
#include "grants/terms/json.hpp"
#include "tests/grants/fixtures.hpp"

namespace hallpass::test {
namespace {

// Both are what version 0.1.0 writes.
constexpr std::string_view full_request =
    R"({"task":"t","profile":"p","ttl":"15m","allow":["a.test",{"rule":"b.test","ttl":"2m","max_uses":3}],)"
    R"("deny":["c.test"],"sources":["10.0.0.0/8"],"labels":{"k":"v"},"limits":{"requests_per_second":1,)"
    R"("max_connections":2,"max_requests":3,"max_bytes_up":4,"max_bytes_down":5},"delegation_depth":2,)"
    R"("sandbox_address":"10.0.0.5","secrets":["key"]})";
constexpr std::string_view full_grant =
    R"({"id":"g1","task":"t","state":"revoked","created_at":"2027-01-15T08:00:00.000Z",)"
    R"("expires_at":"2027-01-15T08:15:00.000Z","ended_at":"2027-01-15T08:00:00.000Z","allow":[{"rule":"a.test"},)"
    R"({"rule":"b.test","expires_at":"2027-01-15T08:02:00.000Z","max_uses":3}],"deny":["c.test"],"labels":{"k":"v"},)"
    R"("sources":["10.0.0.0/8"],"limits":{"requests_per_second":1,"max_connections":2,"max_requests":3,)"
    R"("max_bytes_up":4,"max_bytes_down":5},"parent":"g0","profile":"p","issued_by":"uid:0","delegation_depth":2,)"
    R"("sandbox_address":"10.0.0.5","secrets":["key"]})";

Grant read_full() { return grant_from_json(boost::json::parse(full_grant)).value(); }

TEST(Fields, EachGoesFromARequestIntoTheStoredFormInItsPlace) {
  const GrantSpec spec = spec_from_json(boost::json::parse(full_request)).value();
  EXPECT_EQ(boost::json::serialize(to_json(spec)), full_request);
  const Policy policy{.inspect = true, .secret_hosts = {{"key", {}}}};
  Grant grant = draft_grant(spec, policy, {.profiles = {{"p", {}}}}, start).value();
  grant.id = "g1";
  grant.state = GrantState::revoked;
  grant.ended_at = start;
  grant.parent = "g0";
  grant.issued_by = "uid:0";
  EXPECT_EQ(boost::json::serialize(to_json(grant)), full_grant);
  EXPECT_TRUE(same_terms(grant, read_full()));
}

TEST(Fields, VersionsDifferByAnythingButTheTimeOfTheirEnd) {
  const Grant full = read_full();
  const boost::json::object blank = to_json(Grant());
  for (const auto& member : to_json(full)) {
    boost::json::object changed = to_json(full);
    changed.erase(member.key());
    if (const auto* value = blank.if_contains(member.key())) changed[member.key()] = *value;
    EXPECT_EQ(same_terms(full, grant_from_json(changed).value()), member.key() == "ended_at") << member.key();
  }
  for (const char* member : {"expires_at", "max_uses"}) {
    boost::json::object changed = to_json(full);
    changed["allow"].at(1).as_object().erase(member);
    EXPECT_FALSE(same_terms(full, grant_from_json(changed).value())) << member;
  }
  Grant rotated = full;
  rotated.token_hash = hash_token("another");
  EXPECT_FALSE(same_terms(full, rotated));
}

}  // namespace
}  // namespace hallpass::test

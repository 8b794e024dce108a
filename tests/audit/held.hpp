#pragma once

#include <boost/json/serialize.hpp>

#include "audit/record/json_record.hpp"
#include "tests/audit/evidence.hpp"

namespace hallpass::audit {

using Fields = boost::json::object;

inline constexpr std::string_view held_body = "{\n\"count\":47}";

/// Writes the records of held requests as it is told to, right or wrong.
template <class Base>
class Holding : public Base {
 protected:
  /// Each of `changes` replaces a field; in an object, one of its fields.
  static Fields changed(Fields fields, const Fields& changes) {
    for (const auto& [key, value] : changes) {
      Fields* inner = fields[key].if_object();
      fields[key] = inner != nullptr && value.is_object() ? changed(*inner, value.get_object()) : value;
    }
    return fields;
  }

  void approval(const Entered& by, std::string_view event, const Fields& changes = {}) {
    const std::string now = format_instant(this->clock.now());
    const Fields request{{"method", "POST"},
                         {"host", "a.example.com"},
                         {"port", 443},
                         {"path", "/mcp"},
                         {"actions", boost::json::array{"mcp:tool=delete_records"}},
                         {"target_sha256", to_hex(sha256("/mcp?x=1"))},
                         {"body_sha256", to_hex(sha256(held_body))}};
    if (event == "requested" || asked_at.empty()) asked_at = now;
    const Fields fields{{"event", event},           {"id", "a_1"},           {"kind", "request"},
                        {"grant", by.grant.id},     {"task", by.grant.task}, {"request", request},
                        {"requested_at", asked_at}, {"decided_by", "alice"}, {"decided_at", now}};
    ASSERT_TRUE(this->write(make_record("approval", changed(fields, changes))));
  }

  /// An allow that cites the approval.
  std::string pass(const Entered& by, const Fields& changes = {}) {
    this->clock.advance(1ms);
    std::string id(this->ids.next(this->clock.now()).text());
    const Fields facts{{"target_sha256", to_hex(sha256("/mcp?x=1"))}, {"body_sha256", to_hex(sha256(held_body))}};
    last = changed({{"id", id},
                    {"decided_at", format_instant(this->clock.now())},
                    {"task", by.grant.task},
                    {"grant", by.grant.id},
                    {"client", "127.0.0.1:5000"},
                    {"via", "http"},
                    {"method", "POST"},
                    {"host", "a.example.com"},
                    {"port", 443},
                    {"path", "/mcp"},
                    {"actions", boost::json::array{"mcp:tool=delete_records"}},
                    {"addresses", boost::json::array{Base::public_address}},
                    {"verdict", "allow"},
                    {"reason", "allowed"},
                    {"approval", "a_1"},
                    {"policy", policy_digest(this->policy)},
                    {"basis", boost::json::array(by.basis.begin(), by.basis.end())},
                    {"facts", facts}},
                   changes);
    EXPECT_TRUE(this->write(make_record("decision", last)));
    return id;
  }

  void close(const std::string& id, const Fields& changes = {}) {
    const Fields fields{{"decision", id}, {"status", 200}, {"bytes_up", 12}, {"bytes_down", 5}, {"end", "done"}};
    ASSERT_TRUE(this->write(make_record("close", changed(fields, changes))));
  }

  std::string approved_and_done(const Entered& by) {
    approval(by, "requested");
    approval(by, "approved");
    std::string id = pass(by);
    close(id);
    return id;
  }

  std::string asked_at;
  Fields last;  ///< Of the latest `pass`.
};

}  // namespace hallpass::audit

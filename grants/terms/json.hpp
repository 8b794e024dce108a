#pragma once

#include <boost/json/object.hpp>
#include <boost/json/value.hpp>

#include "grants/terms/catalog.hpp"

// The JSON forms shared by the API, the store and the audit log. Stored data depends on them: add fields, change none.
namespace hallpass {

/// A grant in full, presets expanded, without its token hash.
boost::json::object to_json(const Grant& grant);
Result<Grant> grant_from_json(const boost::json::value& json);

boost::json::object to_json(const Policy& policy);
Result<Policy> policy_from_json(const boost::json::value& json);
/// "sha256:" and the hex digest of the policy's JSON text.
std::string policy_digest(const Policy& policy);

/// The body of a request for a grant. An unknown field or a wrong type is an error.
Result<GrantSpec> spec_from_json(const boost::json::value& json);
boost::json::object to_json(const GrantSpec& spec);
/// An "allow" list: strings, or {"rule", "ttl", "max_uses"} objects.
Result<std::vector<RuleSpec>> rule_specs_from_json(const boost::json::value& json);

}  // namespace hallpass

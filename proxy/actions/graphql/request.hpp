#pragma once

#include "proxy/actions/graphql/fields.hpp"

// One GraphQL request as a JSON object: {"query", "operationName", "variables", "extensions"}.
namespace hallpass::actions::graphql {

/// Whether an origin could run GraphQL for it. A REST call may well have a `query` or an `id`.
bool resembles_request(const strict::Value& request);

/// Whether it leaves its document out for Apollo's hash of it.
bool is_hash_only(const strict::Value& request);

/// `other_name` is an operationName in the URL, which some servers prefer to the body's.
Checked add_request(const strict::Value& request, const std::optional<std::string>& other_name, RootFields& fields);

}  // namespace hallpass::actions::graphql

#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "control/grants/grant_index.hpp"
#include "grants/terms/catalog.hpp"

// Reads what a caller of the admin API sent. An error is the `detail` of a 400.
namespace hallpass::control {

struct Target {
  std::string path;  ///< Printable ASCII, like the query.
  std::map<std::string, std::string> query;
};

struct TreeSizes {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
};

Result<Target> parse_target(std::string_view text);
Result<ListQuery> parse_list_query(const std::map<std::string, std::string>& query);
Result<TreeSizes> parse_consistency_query(const std::map<std::string, std::string>& query);

Result<GrantSpec> parse_create_body(std::string_view body);
Result<std::vector<RuleSpec>> parse_rules_body(std::string_view body);
Result<Duration> parse_extend_body(std::string_view body);
/// Nothing, or an object that may have "for".
Result<std::optional<Duration>> parse_approve_body(std::string_view body);
/// Nothing, or an object without members.
Result<void> parse_empty_body(std::string_view body);

}  // namespace hallpass::control

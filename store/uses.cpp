#include "store/uses.hpp"

#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

namespace hallpass::store {

std::string uses_as_json(const Spending& spending) {
  boost::json::object counts;
  for (const auto& [rule, count] : spending.uses) counts[rule] = count;
  return boost::json::serialize(counts);
}

Result<void> add_uses(std::string_view column, std::string_view grant, Spending& sum) {
  boost::json::error_code error;
  const boost::json::value uses = boost::json::parse(column, error);
  if (!error && uses.is_object()) {
    for (const auto& use : uses.get_object()) {
      if (!error) sum.uses[use.key()] += use.value().to_number<std::uint64_t>(error);
    }
    if (!error) return {};
  }
  return std::unexpected(fmt::format("the spending of grant {} is damaged", grant));
}

}  // namespace hallpass::store

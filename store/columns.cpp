#include "store/columns.hpp"

#include <fmt/core.h>

#include <array>
#include <boost/json/monotonic_resource.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "grants/terms/json.hpp"

namespace hallpass::store {

namespace json = boost::json;

Result<Grant> read_terms(std::string_view column) {
  std::array<unsigned char, 8192> buffer;  // NOLINT(cppcoreguidelines-pro-type-member-init): the parser fills it.
  json::monotonic_resource memory(buffer.data(), buffer.size());
  json::error_code error;
  const json::value terms = json::parse(column, error, &memory);
  if (error) return std::unexpected("its terms are not JSON");
  return grant_from_json(terms);
}

std::string uses_as_json(const Spending& spending) {
  json::object counts;
  for (const auto& [rule, count] : spending.uses) counts[rule] = count;
  return json::serialize(counts);
}

Result<void> add_uses(std::string_view column, std::string_view grant, Spending& sum) {
  json::error_code error;
  const json::value uses = json::parse(column, error);
  if (!error && uses.is_object()) {
    for (const auto& use : uses.get_object()) {
      if (!error) sum.uses[use.key()] += use.value().to_number<std::uint64_t>(error);
    }
    if (!error) return {};
  }
  return std::unexpected(fmt::format("the spending of grant {} is damaged", grant));
}

}  // namespace hallpass::store

#include "grants/terms/fields.hpp"

#include "grants/terms/json.hpp"

namespace hallpass {

bool same_terms(const Grant& one, const Grant& other) {
  const auto terms = [](const Grant& grant) {
    boost::json::object json = to_json(grant);
    json.erase("ended_at");
    return json;
  };
  return one.token_hash == other.token_hash && terms(one) == terms(other);
}

}  // namespace hallpass

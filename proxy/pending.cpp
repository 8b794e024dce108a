#include "grants/judge.hpp"

namespace hallpass {

[[gnu::weak]] bool may_use(const Policy&, Chain, const Evidence&, Verb, std::string_view) { return false; }
[[gnu::weak]] Explanation explain_actions(const Policy&, Chain, const Evidence&) { return {}; }

}  // namespace hallpass

#pragma once

#include <gtest/gtest.h>

#include <ostream>
#include <string>
#include <vector>

#include "grants/decide.hpp"

namespace hallpass {

inline std::ostream& operator<<(std::ostream& out, Reason reason) { return out << name(reason); }
inline std::ostream& operator<<(std::ostream& out, const Address& address) { return out << address.text(); }

}  // namespace hallpass

// Values from text that the test knows to be valid. Anything else throws, which fails the test.
namespace hallpass::test {

using Lines = std::vector<std::string>;

inline constexpr Instant start{Duration(1'800'000'000'000)};

inline Address ip(std::string_view text) { return Address::parse(text).value(); }
inline Network net(std::string_view text) { return Network::parse(text).value(); }
inline Host host(std::string_view text) { return Host::parse(text).value(); }
inline Destination to(std::string_view text) { return Destination::parse(text).value(); }
inline Rule rule(std::string_view text, ListKind list = ListKind::allow) { return Rule::parse(text, list).value(); }

inline RuleSet rules(const Lines& lines, ListKind list = ListKind::allow) {
  std::vector<TimedRule> out;
  out.reserve(lines.size());
  for (const std::string& line : lines) out.push_back({rule(line, list)});
  return RuleSet(std::move(out));
}

inline Lines texts(const RuleSet& set) {
  Lines out;
  for (const TimedRule& timed : set.rules()) out.push_back(timed.rule.text());
  return out;
}

/// Live for an hour from `start`.
inline Grant grant_of(const Lines& allow, const Lines& deny = {}) {
  Grant grant;
  grant.created_at = start;
  grant.expires_at = start + std::chrono::hours(1);
  grant.allow = rules(allow);
  grant.deny = rules(deny, ListKind::deny);
  return grant;
}

/// The message of a failure, or a text that no test expects.
template <class T>
std::string error_of(const Result<T>& result) {
  return result ? "(accepted)" : result.error();
}

inline testing::AssertionResult mentions(const std::string& text, std::string_view part) {
  if (text.contains(part)) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

}  // namespace hallpass::test

#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "grants/issue.hpp"
#include "store/store.hpp"

namespace hallpass {

using namespace std::chrono_literals;

inline constexpr Instant noon{Duration(1'800'000'000'000)};

inline Grant make_grant(const std::string& id) {
  const GrantSpec spec{.task = "job",
                       .allow = {{"example.com", std::nullopt}, {"db.example.com:5432", 2min}},
                       .deny = {"bad.example.com"},
                       .sources = {Network::parse("192.0.2.0/24").value()},
                       .labels = {{"agent", "builder"}}};
  Grant grant = draft_grant(spec, {}, {}, noon).value();
  grant.id = id;
  grant.token_hash = hash_token(id);
  return grant;
}

inline std::vector<Grant> grants(Store& store) {
  std::vector<Grant> all;
  EXPECT_TRUE(store.load([&](Grant grant) { all.push_back(std::move(grant)); }));
  return all;
}

inline std::vector<std::string> ids(Store& store) {
  std::vector<std::string> all;
  for (const Grant& grant : grants(store)) all.push_back(grant.id);
  return all;
}

}  // namespace hallpass

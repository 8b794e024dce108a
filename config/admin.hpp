#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "grants/rules/address.hpp"

namespace hallpass::config {

/// What a caller of the admin API holds, and what a route needs. The Unix socket holds `admin`.
enum class Scope : std::uint8_t {
  probe,    ///< Health and metrics: any token, and `metrics.listen` without one.
  read,     ///< Every token may read.
  issue,    ///< The life of grants.
  approve,  ///< Answers to approval requests.
  admin,    ///< Lockdown, and all of the above.
};

constexpr std::string_view scope_name(Scope scope) {
  constexpr std::array<std::string_view, 5> names{"probe", "read", "issue", "approve", "admin"};
  return names[static_cast<std::size_t>(scope)];
}

constexpr bool permits(Scope held, Scope needed) {
  return held == needed || held == Scope::admin || (needed <= Scope::read && held >= needed);
}

/// Only the server opens the files, so that a user who cannot read them can still load the configuration.
struct AdminListener {
  struct Token {
    std::string name;
    std::filesystem::path file;
    Scope scope = Scope::read;
  };

  std::optional<Endpoint> address;
  std::filesystem::path cert_file;  ///< Empty: no TLS.
  std::filesystem::path key_file;
  std::vector<Token> tokens;
};

}  // namespace hallpass::config

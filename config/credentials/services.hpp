#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "config/credentials/shape.hpp"

namespace hallpass::config {

/// A host, a variable or a shape, and how its credential is sent: as `--secret` spells it, with " and " between
/// several fields. Empty where the line has no "as".
template <class T>
struct Sent {
  T what;
  std::string_view manner;
};

/// One entry of config/services/*.txt. Each member is the lines that start with its name.
struct Service {
  std::string_view name;
  bool model_api = false;
  /// Hosts that serve its models, but get none of its credentials. One that starts with "*" is a name's end.
  std::vector<std::string_view> model_hosts;
  /// Whole names that only the vendor controls, on port 443. Without a manner, a host takes a Bearer.
  std::vector<Sent<std::string_view>> hosts;
  std::vector<std::string_view> presets;    ///< In place of hosts, where a client's settings name the registry.
  std::vector<std::string_view> also;       ///< Services whose hosts take its credentials too.
  std::vector<std::string_view> base_urls;  ///< Variables that point its clients at another host.
  /// A manner outranks the host's.
  std::vector<Sent<std::string_view>> variables;
  std::vector<std::string_view> signing;  ///< Variables that requests are signed with.
  std::vector<Sent<Shape>> shapes;
};

std::span<const Service> services();

/// The service's own hosts, then those that it names with `also`.
std::vector<Sent<std::string_view>> hosts_of(const Service& service);

/// Whether a host, on any port, serves models.
bool is_model_api(std::string_view host);

struct KnownVariable {
  const Service* service;
  std::string_view manner;
};
std::optional<KnownVariable> find_variable(std::string_view name);

}  // namespace hallpass::config

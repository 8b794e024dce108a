#include "config/credentials/services.hpp"

#include <algorithm>
#include <stdexcept>
#include <unordered_set>

#include "base/text/words.hpp"

namespace hallpass::config {
namespace {

void add_word(Service& service, std::string_view key, std::string_view word, std::string_view manner) {
  if (key == "host") return service.hosts.push_back({word, manner});
  if (key == "variable") return service.variables.push_back({word, manner});
  if (key == "preset") return service.presets.push_back(word);
  if (key == "also") return service.also.push_back(word);
  if (key == "base_url") return service.base_urls.push_back(word);
  if (key == "signing") return service.signing.push_back(word);
  throw std::logic_error("the table of services has the unknown key " + quote(key));
}

/// A line is KEY WORD... [as MANNER].
std::vector<Service> read_services(std::string_view text) {
  constexpr std::string_view as = " as ";
  std::vector<Service> table;
  for (const std::string_view line : split(text, '\n')) {
    if (line.empty() || line.starts_with('#')) continue;
    const std::string_view subject = line.substr(0, line.find(as));
    const std::string_view manner = line.substr(std::min(line.size(), subject.size() + as.size()));
    const std::string_view key = subject.substr(0, subject.find(' '));
    const std::string_view rest = trimmed(subject.substr(key.size()));
    if (key == "service") {
      table.push_back({.name = rest});
    } else if (key == "model_api") {
      table.back().model_api = true;
      table.back().model_hosts = words_of(rest);
    } else if (key == "shape") {
      table.back().shapes.push_back({Shape(rest), manner});
    } else {
      for (const std::string_view word : words_of(rest)) add_word(table.back(), key, word, manner);
    }
  }
  return table;
}

struct ModelHosts {
  ModelHosts() {
    for (const Service& service : services()) {
      if (!service.model_api) continue;
      for (const auto& host : service.hosts) names.insert(host.what);
      for (const std::string_view host : service.model_hosts) {
        if (host.starts_with('*')) {
          ends.push_back(host.substr(1));
        } else {
          names.insert(host);
        }
      }
    }
  }

  std::unordered_set<std::string_view> names;
  std::vector<std::string_view> ends;
};

}  // namespace

std::span<const Service> services() {
  static const std::vector<Service> table = read_services(
#include "service_files.inc"
  );
  return table;
}

std::vector<Sent<std::string_view>> hosts_of(const Service& service) {
  std::vector<Sent<std::string_view>> hosts = service.hosts;
  for (const Service& other : services()) {
    if (std::ranges::count(service.also, other.name) > 0) std::ranges::copy(other.hosts, std::back_inserter(hosts));
  }
  return hosts;
}

bool is_model_api(std::string_view host) {
  static const ModelHosts hosts;
  return hosts.names.contains(host) ||
         std::ranges::any_of(hosts.ends, [host](std::string_view end) { return host.ends_with(end); });
}

std::optional<KnownVariable> find_variable(std::string_view name) {
  for (const Service& service : services()) {
    for (const auto& [variable, manner] : service.variables) {
      if (variable == name) return KnownVariable{&service, manner};
    }
  }
  return std::nullopt;
}

}  // namespace hallpass::config

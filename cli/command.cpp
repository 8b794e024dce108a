#include "cli/command.hpp"

#include <utility>

namespace hallpass::cli {

Arguments::Arguments(std::map<std::string, std::vector<std::string>, std::less<>> values)
    : values_(std::move(values)) {}

bool Arguments::has(std::string_view name) const { return values_.contains(name); }

std::optional<std::string> Arguments::get(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end() || found->second.empty()) return std::nullopt;
  return found->second.back();
}

std::vector<std::string> Arguments::all(std::string_view name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::vector<std::string>() : found->second;
}

config::Sources config_sources(const Arguments& arguments) {
  return {.file = arguments.get("--config"), .state_dir = arguments.get("--state-dir")};
}

Result<config::Settings> load_settings(const Arguments& arguments) { return config::load(config_sources(arguments)); }

}  // namespace hallpass::cli

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/array.hpp>
#include <boost/json/object.hpp>
#include <boost/json/serialize.hpp>
#include <set>

#include "cli/command.hpp"
#include "config/lists/built_in_presets.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

struct Description {
  std::string name;
  std::string_view source;
  std::string_view summary;
  std::vector<std::string_view> warnings;
};

/// A preset of the configuration has the warnings of the built-in ones that it takes in.
Description describe(const Catalog& catalog, const std::string& name) {
  const auto configured = catalog.presets.find(name);
  const config::BuiltInPreset* built_in = config::find_built_in_preset(name);
  if (configured == catalog.presets.end() && built_in != nullptr) {
    return {name, built_in->from_client != nullptr ? "client" : "built-in", built_in->summary, built_in->warnings};
  }
  Description description{name, "config", "Defined in the configuration"};
  if (configured == catalog.presets.end()) return description;
  for (const std::string& rule : configured->second) {
    if (const auto* part = config::find_built_in_preset(preset_named(rule).value_or(""))) {
      description.warnings.insert(description.warnings.end(), part->warnings.begin(), part->warnings.end());
    }
  }
  return description;
}

json::object as_json(const Description& preset) {
  return {{"name", preset.name},
          {"source", preset.source},
          {"summary", preset.summary},
          {"warnings", json::array(preset.warnings.begin(), preset.warnings.end())}};
}

void print_table(const std::vector<Description>& presets) {
  std::size_t width = 0;
  for (const Description& preset : presets) width = std::max(width, preset.name.size());
  for (const Description& preset : presets) {
    fmt::print("{:<{}} {} {}\n", preset.name, width, preset.warnings.empty() ? ' ' : '!', preset.summary);
  }
  fmt::print("\n! Has shared storage that anyone can upload to; see \"hallpass preset show NAME\".\n");
}

int list(const Arguments& arguments) {
  const auto settings = load_settings(arguments);
  std::set<std::string> names;
  for (const config::BuiltInPreset& preset : config::built_in_presets()) names.emplace(preset.name);
  for (const auto& entry : settings.catalog.presets) names.insert(entry.first);
  std::vector<Description> presets;
  presets.reserve(names.size());
  for (const std::string& name : names) presets.push_back(describe(settings.catalog, name));
  if (!arguments.has("--json")) {
    print_table(presets);
    return exit_done;
  }
  json::array items;
  for (const Description& preset : presets) items.emplace_back(as_json(preset));
  fmt::print("{}\n", json::serialize(json::object{{"items", std::move(items)}, {"next", nullptr}}));
  return exit_done;
}

int show(const Arguments& arguments) {
  const auto settings = load_settings(arguments);
  const std::string typed = arguments.get("NAME").value_or("");
  const std::string name = preset_named(typed).value_or(typed);
  // Only a deny list takes every rule that a preset may hold.
  const auto rules = or_misuse(settings.catalog.expand("preset:" + name, ListKind::deny));
  const Description preset = describe(settings.catalog, name);
  if (arguments.has("--json")) {
    json::object out = as_json(preset);
    json::array& texts = out["rules"].emplace_array();
    for (const Rule& rule : rules) texts.emplace_back(rule.text());
    fmt::print("{}\n", json::serialize(out));
    return exit_done;
  }
  fmt::print("# {}\n", preset.summary);
  for (const std::string_view warning : preset.warnings) fmt::print("# warning: {}\n", warning);
  for (const Rule& rule : rules) fmt::print("{}\n", rule.text());
  return exit_done;
}

}  // namespace

std::vector<Command> preset_commands() {
  const Option json_flag{"--json", "", "Print the result as JSON"};
  return {{"preset list", "List the named sets of hosts", "hallpass preset list", {json_flag}, list},
          {"preset show",
           "Print a preset's rules and warnings, in the form that --allow-file reads",
           "hallpass preset show github",
           {{.name = "NAME", .value_name = "NAME", .help = "The preset's name", .required = true}, json_flag},
           show}};
}

}  // namespace hallpass::cli

#include "cli/commands/project/run_section.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text/words.hpp"
#include "cli/commands/grants/grant_flags.hpp"
#include "cli/commands/run/network.hpp"
#include "cli/commands/run/options.hpp"
#include "config/sections/sections.hpp"
#include "sandbox/secrets.hpp"

namespace hallpass::cli {
namespace {

std::string flag_of(const Option& option) { return std::string(split(option.name, ',').back()); }

bool takes_path(const Option& option) {
  return option.value_name == "PATH" || option.value_name == "FILE" || option.value_name == "DIR";
}

class SectionReader {
 public:
  SectionReader(const Catalog& catalog, bool attached) : catalog_(catalog), attached_(attached) {}

  void read(const config::Field& field, const Option& option) {
    const std::string flag = flag_of(option);
    if (option.value_name.empty()) {
      if (field.flag() == true) flags_.values[flag] = {"true"};
    } else if (option.value_name == "KEY=VALUE" && field.is_map()) {
      for (const config::Field& entry : field.entries()) {
        if (const auto value = entry.text("VALUE")) add(entry, flag, entry.key() + '=' + *value);
      }
    } else {
      for (const config::Field& item : option.repeats ? field.items() : std::vector{field}) read_item(item, option);
    }
  }

  Arguments take() { return std::move(flags_); }

 private:
  void read_item(const config::Field& item, const Option& option) {
    const std::string flag = flag_of(option);
    if (takes_path(option)) {
      if (const auto path = item.path()) flags_.values[flag].push_back(*path);
    } else if (option.value_name == "RULE") {
      const auto rule = config::read_rule_text(item);
      const ListKind list = flag == "--deny" || flag == "--ask" ? ListKind::deny : ListKind::allow;
      if (rule && ((attached_ && preset_named(*rule)) || config::expand_rule(item, catalog_, *rule, list))) {
        add(item, flag, *rule);
      }
    } else if (const auto value = item.text(option.value_name)) {
      if (flag == "--profile" && !attached_ && !catalog_.profiles.contains(*value)) {
        item.fail(fmt::format("there is no profile {}; define it under \"profiles:\"", quote(*value)));
      }
      add(item, flag, *value);
    }
  }

  /// Tries the value as a flag of its own, so that its fault gets its line.
  void add(const config::Field& item, const std::string& flag, const std::string& value) {
    Arguments alone{{{"CMD", {"true"}}, {"--allow", {"example.com"}}}};
    alone.values[flag] = {value};
    try {
      check_flags(alone);
      GrantSpec spec = grant_spec_from(alone);
      if (flag == "--secret") or_misuse(sandbox::check_definition(value, catalog_));
      if (flag == "--publish" || flag == "--internal") {
        config::Settings settings{.catalog = catalog_};
        plan_network(alone, settings, spec);
      }
      flags_.values[flag].push_back(value);
    } catch (const Failure& failure) {
      const std::string_view why = failure.what();
      item.fail(why.starts_with(flag + ": ") ? why.substr(flag.size() + 2) : why);
    }
  }

  const Catalog& catalog_;
  bool attached_;
  Arguments flags_;
};

}  // namespace

Arguments read_run_section(const config::Field& section, const Catalog& catalog, bool attached) {
  std::map<std::string, Option> options;
  for (Option& option : run_options()) {
    if (is_positional(option)) continue;
    std::string key = flag_of(option).substr(2);
    std::ranges::replace(key, '-', '_');
    options.emplace(std::move(key), std::move(option));
  }
  SectionReader reader(catalog, attached || section.has("attach"));
  std::vector<config::Key> keys;
  keys.reserve(options.size());
  for (const auto& entry : options) {
    keys.push_back({entry.first, [&](const config::Field& field) { reader.read(field, entry.second); }});
  }
  section.section(keys);
  return reader.take();
}

Arguments merged(Arguments from_file, const Arguments& typed) {
  const std::vector<Option> options = run_options();
  for (const auto& [flag, values] : typed.values) {
    const auto option = std::ranges::find(options, flag, flag_of);
    std::vector<std::string>& list = from_file.values[flag];
    if (option == options.end() || !option->repeats) list.clear();
    const bool is_keyed = option != options.end() && option->value_name == "KEY=VALUE";
    for (const std::string& value : values) {
      const std::string key = value.substr(0, value.find('=')) + '=';
      std::erase_if(list, [&](const std::string& old) { return old == value || (is_keyed && old.starts_with(key)); });
    }
    list.insert(list.end(), values.begin(), values.end());
  }
  return from_file;
}

}  // namespace hallpass::cli

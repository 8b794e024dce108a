#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "config/lists/built_in_presets.hpp"
#include "config/sections/sections.hpp"

namespace hallpass::config {
namespace {

constexpr std::size_t max_nesting = 16;
constexpr std::size_t max_rules = 1'000'000;

/// Replaces each reference to one of the file's presets by its rules. One to a built-in preset stays.
class Flattener {
 public:
  Flattener(const std::vector<Field>& entries, Catalog& catalog) : catalog_(catalog) {
    for (const Field& entry : entries) waiting_.emplace(entry.key(), entry);
  }

  void flatten(const std::string& name) {
    const auto found = waiting_.find(name);
    if (found == waiting_.end()) return;
    const Field entry = found->second;
    waiting_.erase(found);

    trail_.push_back(name);
    std::vector<std::string> rules;
    std::set<std::string> seen;
    for (const Field& item : entry.items()) {
      if (count_ > max_rules) break;
      for (const std::string& rule : rules_of(item)) {
        ++count_;
        if (seen.insert(rule).second) rules.push_back(rule);
      }
      if (count_ > max_rules) item.fail(fmt::format("the presets come to over {} rules; shorten them", max_rules));
    }
    trail_.pop_back();
    catalog_.presets.insert_or_assign(name, std::move(rules));
  }

 private:
  std::vector<std::string> rules_of(const Field& item) {
    const auto text = read_rule_text(item);
    if (!text) return {};
    const auto name = preset_named(*text);
    if (!name) {
      // A preset may serve either kind of list; what only an allow list forbids is found where it is used in one.
      if (Rule::parse(*text, ListKind::deny) || item.accept(Rule::parse(*text, ListKind::allow))) return {*text};
      return {};
    }
    // A preset that takes the place of a built-in one adds to it by naming it.
    if (*name == trail_.back() && find_built_in_preset(*name) != nullptr) return {*text};
    if (std::ranges::find(trail_, *name) != trail_.end()) {
      item.fail(fmt::format("presets refer to each other in a cycle ({} -> {}); remove one reference",
                            fmt::join(trail_, " -> "), *name));
      return {};
    }
    if (trail_.size() >= max_nesting) {
      item.fail(fmt::format("presets are nested over {} deep; list the rules here instead", max_nesting));
      return {};
    }
    flatten(*name);
    if (const auto found = catalog_.presets.find(*name); found != catalog_.presets.end()) return found->second;
    if (item.accept(listed_rules(*name))) return {*text};
    return {};
  }

  Catalog& catalog_;
  std::map<std::string, Field> waiting_;
  std::vector<std::string> trail_;
  std::size_t count_ = 0;
};

}  // namespace

void read_presets(const Field& field, Catalog& catalog) {
  const auto entries = field.entries();
  Flattener flattener(entries, catalog);
  for (const Field& entry : entries) {
    check_name(entry);
    flattener.flatten(entry.key());
  }
}

}  // namespace hallpass::config

#include "cli/commands/project/save.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/files/file.hpp"
#include "base/finally.hpp"
#include "base/text/token.hpp"
#include "cli/commands/project/admit.hpp"
#include "cli/commands/project/locate.hpp"
#include "config/lists/built_in_presets.hpp"
#include "config/lists/rule_file.hpp"
#include "config/yaml/append.hpp"
#include "grants/advice.hpp"
#include "grants/rules/action_pattern.hpp"

namespace hallpass::cli {
namespace {

namespace fs = std::filesystem;

RuleSet expanded(const std::vector<std::string>& texts, Catalog catalog) {
  catalog.built_in = config::remembered_rules;
  std::vector<TimedRule> rules;
  for (const std::string& text : texts) {
    for (Rule& rule : catalog.expand(text, ListKind::allow).value_or(std::vector<Rule>())) {
      rules.push_back({std::move(rule)});
    }
  }
  return RuleSet(std::move(rules));
}

/// Moves the places that `rules` cover out of `traffic`.
Traffic take_covered(Traffic& traffic, const RuleSet& rules) {
  Traffic taken;
  for (const auto& [place, visits] : traffic.places) {
    const auto host = Host::parse(place.host);
    if (!host) continue;
    for (const RuleMatch& match : {rules.find(*host, place.port), rules.find_http(*host, place.port)}) {
      if ((place.port == 0 ? match.host : match.rule) != nullptr) taken.places.emplace(place, visits);
    }
  }
  std::erase_if(traffic.places, [&](const auto& entry) { return taken.places.contains(entry.first); });
  return taken;
}

RuleSet allowed_by(PolicyFile& file) {
  std::vector<std::string> texts = file.flags().all("--allow");
  std::ranges::move(file.flags().all("--internal"), std::back_inserter(texts));
  for (std::size_t i = 0; i < file.paths().size(); ++i) {
    const Input& list = file.named()[i];
    if (file.paths()[i].key != "run.allow_file" || !list.bytes) continue;
    const auto rules = config::parse_rule_file(list.text().value_or(""), list.path, nullptr);
    if (rules) std::ranges::copy(*rules, std::back_inserter(texts));
  }
  const Catalog& catalog = file.catalog();
  if (const auto profile = catalog.profiles.find(file.flags().get("--profile").value_or(""));
      profile != catalog.profiles.end()) {
    for (const RuleSpec& rule : profile->second.allow) texts.push_back(rule.text);
  }
  return expanded(texts, catalog);
}

/// A push that named no branch comes with any rule for pushes to its repository.
bool is_served(const std::string& text, const RuleSet& allowed) {
  const auto is_covered = [&allowed](const std::string& wanted) {
    const Result<Rule> rule = Rule::parse(wanted, ListKind::allow);
    return rule && allowed.covers(*rule, Instant());
  };
  if (!text.starts_with(fmt::format("git:push={} ", unknown_branch))) return is_covered(text);
  return std::ranges::any_of(allowed.rules(), [&](const TimedRule& timed) {
    const ActionPattern* pattern = timed.rule.action();
    return pattern != nullptr && pattern->brings(Verb::git_push) &&
           is_covered(pattern->text + text.substr(text.find(' ')));
  });
}

/// A host that the file allows only for some methods or paths counts as covered: its whole would undo those limits.
std::vector<std::string> missing_rules(Traffic traffic, const RuleSet& allowed) {
  std::vector<std::string> narrow = needed_requests(traffic);
  std::erase_if(narrow, [&allowed](const std::string& text) { return is_served(text, allowed); });
  std::erase_if(traffic.places, [&](const auto& entry) {
    const auto& [place, visits] = entry;
    const auto host = Host::parse(place.host);
    if (!host) return true;
    return std::ranges::any_of(std::array{allowed.find(*host, place.port), allowed.find_http(*host, place.port)},
                               [&entry](const RuleMatch& match) {
                                 const TimedRule* rule = entry.second.raw ? match.raw : match.rule;
                                 return (entry.first.port == 0 ? match.host : rule) != nullptr;
                               });
  });
  std::vector<std::string> rules = needed_hosts(traffic);
  std::ranges::move(narrow, std::back_inserter(rules));
  return rules;
}

/// By a new file and a rename, so that neither a link nor another name of the old one is written through.
Result<void> write_in_place_of(const fs::path& file, std::string_view bytes) {
  const auto draft = File::open(file.native() + new_id("."), O_WRONLY | O_CREAT | O_EXCL);
  if (!draft) return std::unexpected(draft.error());
  const Finally remove_draft([&] { ::unlink(draft->path().c_str()); });
  const auto old = sandbox::status_of(file);
  const auto owner = old ? old : sandbox::status_of(file.parent_path());
  // Root may be working in a user's checkout.
  if ((owner && ::geteuid() == 0 && ::fchown(draft->descriptor(), owner->st_uid, owner->st_gid) != 0 &&
       errno != EINVAL && errno != EPERM) ||
      ::fchmod(draft->descriptor(), old ? old->st_mode & 0777U : 0644U) != 0) {
    return system_fault("write", file);
  }
  if (auto written = draft->write_at(0, bytes); !written) return written;
  if (auto synced = draft->sync(); !synced) return synced;
  if (::rename(draft->path().c_str(), file.c_str()) != 0) return system_fault("replace", file);
  return {};
}

}  // namespace

SaveTarget::SaveTarget(const Arguments& typed) : typed_(typed) {
  const std::vector<fs::path> places = project_file_places();
  if (places.empty()) throw Failure(exit_usage, "--save: the working directory is gone");
  path_ = find_project_file().value_or(places.back());
  destination_ = destination_of(path_);
  Ledger ledger(Ledger::folder_for(typed));
  if (sandbox::status_of(path_)) {
    was_trusted_ = before_.emplace(read_regular(path_), typed).standing(ledger) == PolicyFile::Standing::trusted;
    // A checkout may have brought a link to any file of the user's.
    if (!was_trusted_ && destination_ != path_) {
      throw Failure(exit_usage, fmt::format("--save: {} is a link, and is not trusted", path_.native()));
    }
  } else if (const Watched* record = ledger.find(Input::Kind::content, path_)) {
    was_trusted_ = !record->changed || record->policies.empty();
  }
}

bool SaveTarget::add(const Traffic& traffic) {
  try {
    fail(exit_done, edit(traffic));
    return true;
  } catch (const Failure& failure) {
    fail(exit_failed, fmt::format("not saved: {}", failure.what()));
    return false;
  }
}

std::string SaveTarget::edit(const Traffic& traffic) {
  const std::string shown = printable(path_.native());
  // Its lock keeps another run's --save from coming between the reading and the writing.
  Ledger ledger(Ledger::folder_for(typed_));
  const auto status = sandbox::status_of(destination_);
  if (destination_of(path_) != destination_ || (status && !S_ISREG(status->st_mode)) || (before_ && !status)) {
    throw Failure(exit_failed, shown + " was removed, or replaced by a link or the like, during the run");
  }
  PolicyFile now(status ? read_regular(path_) : Input::of_bytes(path_, ""), typed_);
  const bool touched = before_ ? now.own().fingerprint != before_->own().fingerprint : status.has_value();
  // Its allow files count as they were, since what the command made of them is not trusted.
  PolicyFile& file = before_ && !touched ? *before_ : now;
  // Another run's --save leaves a version that is trusted.
  const bool is_trusted = touched ? now.standing(ledger) == PolicyFile::Standing::trusted : was_trusted_;
  Traffic outer = traffic;
  const Traffic inner = take_covered(outer, expanded(typed_.all("--internal"), file.catalog()));
  const std::vector<std::string> allow = missing_rules(outer, allowed_by(file));
  const std::vector<std::string> internal =
      missing_rules(inner, expanded(file.flags().all("--internal"), file.catalog()));
  if (allow.empty() && internal.empty()) return "nothing to add to " + shown;

  std::optional<std::string> bytes = now.own().bytes.value_or("");
  std::string told = fmt::format("added to {}:", shown);
  for (const auto& [key, rules] : {std::pair{"allow", &allow}, std::pair{"internal", &internal}}) {
    if (rules->empty()) continue;
    bytes = config::with_items(*bytes, "run", key, *rules);
    if (!bytes) {
      throw Failure(exit_failed,
                    fmt::format("{}: run.{} is shared by an alias, or is written in an unusual way", shown, key));
    }
    told += fmt::format(" {}{}", rules == &internal ? "as internal: " : "",
                        fmt::join(*rules, std::ranges::any_of(*rules, is_narrow_rule) ? ", " : " "));
  }
  or_fail(write_in_place_of(destination_, *bytes));
  if (is_trusted) {
    file.trust_as(ledger, Input::of_bytes(path_, *bytes));
    ledger.commit();
  } else {
    told += fmt::format("\nit {}, so look it over and run: {}",
                        touched ? "was also changed during the run" : "was not trusted before",
                        trust_command(typed_, path_));
  }
  const auto named = named_configuration(typed_);
  if (named && entry_of(*named) != path_) told += "\nit is read only where no configuration is named";
  return told;
}

}  // namespace hallpass::cli

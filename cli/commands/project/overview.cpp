#include "cli/commands/project/overview.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text/token.hpp"
#include "base/text/url.hpp"
#include "config/credentials/services.hpp"
#include "config/lists/rule_file.hpp"

namespace hallpass::cli {
namespace {

/// For keys whose reach is not plain from their name.
constexpr std::array<std::pair<std::string_view, std::string_view>, 13> consequences{{
    {"run.no_confine", "the command is NOT CONFINED at all"},
    {"run.keep_root", "the command keeps root's powers, and may write the system's folders"},
    {"run.learn", "EVERY public host is allowed"},
    {"run.write", "really writable"},
    {"run.read", "readable, even if it holds credentials"},
    {"run.keep_env", "the command gets this variable's real value"},
    {"run.socket", "the command may use whatever is behind it"},
    {"run.internal", "also at private addresses"},
    {"policy.internal", "opens private addresses"},
    {"upstream_proxy", "all traffic goes through this proxy"},
    {"dns.servers", "answers every look-up"},
    {"inspect.upstream_ca_file", "may vouch for any host that is sent a secret"},
    {"state_dir", "the logs go there"},
}};

std::string without_password(const std::string& key, const std::string& value) {
  if (key.starts_with("store.") && key.ends_with("postgres")) return "(not shown)";
  if (!key.starts_with("upstream_proxy") && !key.ends_with("url")) return value;
  // A webhook's path is often its credential.
  const UrlParts url = split_url(value);
  return fmt::format("{}{}{}{}{}", url.scheme, url.scheme.empty() ? "" : "://", url.credentials ? "...@" : "",
                     url.authority, url.path.size() > 1 ? "/..." : "");
}

/// Where a credential goes if the file names no hosts for it.
std::string hosts_note(const std::string& key, const std::string& value, bool has_rules) {
  const bool is_variable =
      key == "run.secret" || (key.starts_with("secrets.") && (key.ends_with(".env") || key.ends_with(".variable")));
  if (!is_variable) return "";
  if (value.contains('=')) return "  (your credential is sent to those hosts)";
  const auto known = config::find_variable(value.substr(0, value.find(':')));
  if (!known) return "";
  std::vector<std::string> hosts;
  for (const auto& host : config::hosts_of(*known->service)) hosts.emplace_back(host.what);
  for (const std::string_view preset : known->service->presets) hosts.push_back(fmt::format("preset:{}", preset));
  if (key == "run.secret" && !has_rules) {
    return fmt::format("  (with no other rule, this ALLOWS its service's hosts; your credential is sent to {})",
                       fmt::join(hosts, ", "));
  }
  return fmt::format("  (without other hosts, your credential is sent to {})", fmt::join(hosts, ", "));
}

std::string overview_line(std::string_view indent, std::string_view text) {
  std::string line = fmt::format("{}{}\n", indent, printable(text));
  mask_tokens(line);
  return line;
}

std::string lines_of_rules(const Input& list, std::string_view indent) {
  // No fault is quoted: the file may be anything that the user can read.
  const auto text = list.bytes ? list.text() : std::unexpected("");
  const auto rules = text ? config::parse_rule_file(*text, list.path, nullptr) : std::unexpected("");
  if (!rules) return overview_line(indent, "(cannot be read as rules)");
  std::string out;
  for (const std::string& rule : *rules) out += overview_line(indent, rule);
  return out;
}

class Lister {
 public:
  Lister(const PolicyFile& file, const std::vector<Input>& lists) : paths_(file.paths()), lists_(lists) {
    for (const char* flag : {"--allow", "--allow-file", "--internal", "--profile"})
      has_rules_ |= file.flags().has(flag);
  }

  std::string list(const config::Node& node, const std::string& key) {
    if (node.kind == config::Node::Kind::scalar) return value(node.text, key);
    std::string out;
    for (const config::Node& child : node.children) {
      const bool is_member = node.kind == config::Node::Kind::map;
      out += list(child, is_member ? fmt::format("{}{}{}", key, key.empty() ? "" : ".", child.key) : key);
    }
    return out;
  }

 private:
  std::string value(const std::string& text, const std::string& key) {
    std::string shown = without_password(key, text) + hosts_note(key, text, has_rules_);
    std::string rules;
    if (const auto named = std::ranges::find(paths_, key, &config::NamedPath::key); named != paths_.end()) {
      shown = destination_of(named->path);
      const auto read = std::ranges::find(lists_, named->path, &Input::path);
      if (key == "run.allow_file" && read != lists_.end()) rules = lines_of_rules(*read, "    ");
      paths_.erase(named);
    }
    const auto* note = std::ranges::find_if(consequences, [&](const auto& row) {
      return key == row.first || key.starts_with(std::string(row.first) + '.');
    });
    if (note != consequences.end() && text != "false") shown += fmt::format("  ({})", note->second);
    if (key.ends_with(".unlisted") && text == "report") shown += "  (EVERY public host is allowed)";
    return overview_line("  ", fmt::format("{}: {}", key, shown)) + rules;
  }

  std::vector<config::NamedPath> paths_;  ///< Those that are not yet shown.
  const std::vector<Input>& lists_;
  bool has_rules_ = false;
};

}  // namespace

std::string overview(const PolicyFile& file, const std::vector<Input>& lists) {
  const std::string lines = Lister(file, lists).list(file.document(), "");
  return lines.empty() ? "  nothing beyond the defaults\n" : lines;
}

std::string overview_of_rules(const Input& list) { return lines_of_rules(list, "  "); }

}  // namespace hallpass::cli

#include "cli/grant_output.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "cli/admin_client.hpp"
#include "control/environment.hpp"
#include "grants/lexical.hpp"

namespace hallpass::cli {
namespace {

namespace json = boost::json;

std::string rule_text(const json::value& item) {
  if (item.is_string()) return std::string(item.get_string());
  if (!item.is_object()) return {};
  const auto until = text_of(item.get_object(), "expires_at");
  return text_of(item.get_object(), "rule") + (until.empty() ? "" : fmt::format(" (until {})", until));
}

/// A list's items, a map's KEY=VALUE pairs, or the one value.
std::vector<std::string> values_of(const json::object& grant, std::string_view key) {
  std::vector<std::string> values;
  const json::value* field = grant.if_contains(key);
  if (field != nullptr && field->is_array()) {
    for (const json::value& item : field->get_array()) values.push_back(rule_text(item));
  } else if (field != nullptr && field->is_object()) {
    const json::object& map = field->get_object();
    for (const auto& entry : map)
      values.push_back(fmt::format("{}={}", std::string_view(entry.key()), text_of(map, entry.key())));
  } else if (auto text = text_of(grant, key); !text.empty()) {
    values.push_back(std::move(text));
  }
  return values;
}

std::string first_rules(const json::object& grant) {
  constexpr std::size_t most = 3;
  auto rules = values_of(grant, "allow");
  if (rules.empty()) return "nothing";
  const auto shown = std::span(rules).first(std::min(most, rules.size()));
  for (std::string& rule : shown) rule.erase(std::min(rule.size(), rule.find(" (until")));
  return fmt::format("{}{}", fmt::join(shown, " "),
                     rules.size() > most ? fmt::format(" and {} more", rules.size() - most) : "");
}

bool is_variable_name(std::string_view name) {
  return !name.empty() && !lexical::is_digit(name.front()) &&
         std::ranges::all_of(name, [](char c) { return lexical::is_alphanumeric(c) || c == '_'; });
}

control::Variables variables_of(const json::object& grant) {
  const json::value* field = grant.if_contains("env");
  if (field == nullptr || !field->is_object()) return {};
  control::Variables variables;
  for (const auto& entry : field->get_object()) {
    const std::string_view name = entry.key();
    if (is_variable_name(name)) variables.emplace_back(name, text_of(field->get_object(), name));
  }
  return variables;
}

std::string shell_quote(std::string_view text) {
  std::string out = "'";
  for (const char c : text) out += c == '\'' ? std::string_view("'\\''") : std::string_view(&c, 1);
  return out + "'";
}

}  // namespace

std::string grant_details(const json::object& grant) {
  std::string out;
  for (const std::string_view key :
       {"id", "task", "state", "parent", "profile", "issued_by", "created_at", "expires_at", "ended_at", "allow",
        "deny", "sources", "labels", "limits", "token", "proxy_url"}) {
    auto values = values_of(grant, key);
    if (values.empty() && key == "allow") values.emplace_back("nothing");
    std::string heading = fmt::format("{}:", key);
    for (const std::string& value : values) {
      out += fmt::format("{:<12}{}\n", heading, printable(value));
      heading.clear();
    }
  }
  return out;
}

std::string grant_table(const json::array& grants) {
  using Row = std::array<std::string, 5>;
  std::vector<Row> rows{{"ID", "TASK", "STATE", "EXPIRES", "ALLOW"}};
  for (const json::value& item : grants) {
    if (const json::object* grant = item.if_object()) {
      rows.push_back({text_of(*grant, "id"), text_of(*grant, "task"), text_of(*grant, "state"),
                      text_of(*grant, "expires_at"), first_rules(*grant)});
    }
  }
  std::array<std::size_t, 4> widths{};
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string out;
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < widths.size(); ++i) out += fmt::format("{:<{}}  ", printable(row[i]), widths[i]);
    out += printable(row.back()) + '\n';
  }
  return out;
}

std::string export_lines(const json::object& grant) {
  std::string out;
  for (const auto& [name, value] : variables_of(grant)) {
    const std::string before = name == control::java_options_variable ? fmt::format("\"${{{0}:+${0} }}\"", name) : "";
    out += fmt::format("export {}={}{}\n", name, before, shell_quote(value));
  }
  return out;
}

std::string env_file_lines(const json::object& grant) {
  std::string out;
  for (const auto& [name, value] : variables_of(grant)) out += fmt::format("{}={}\n", name, printable(value));
  return out;
}

}  // namespace hallpass::cli

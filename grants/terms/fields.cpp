#include "grants/terms/fields.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text/lexical.hpp"

namespace hallpass {
namespace {

struct Comparison {
  const Grant& one;
  const Grant& other;

  bool operator()(const auto& kind) const { return one.*kind.held == other.*kind.held; }
  bool operator()(const field::Lifetime& /*kind*/) const { return true; }
  bool operator()(const field::AllLimits& /*kind*/) const { return one.limits == other.limits; }
  bool operator()(const field::Level& kind) const { return kind.held(one) == kind.held(other); }
};

}  // namespace

Result<unsigned> field::Level::parse_word(std::string_view word) const {
  const auto found = std::ranges::find(words, word);
  if (found != words.end()) return static_cast<unsigned>(found - words.begin());
  return std::unexpected(fmt::format("{} is not known; write one of {}", lexical::quote(word), fmt::join(words, ", ")));
}

std::vector<const GrantField*> fields_led_by(std::initializer_list<std::string_view> keys) {
  std::vector<const GrantField*> fields;
  for (const GrantField& field : grant_fields()) fields.push_back(&field);
  std::ranges::stable_sort(fields, {}, [&](const GrantField* field) { return std::ranges::find(keys, field->key); });
  return fields;
}

std::span<const GrantField* const> asked_fields() {
  static const std::vector<const GrantField*> asked = [] {
    // The store keeps the JSON of each grant of the configuration, to see whether that has changed.
    auto fields = fields_led_by({"task", "profile", "ttl", "allow", "deny", "sources"});
    std::erase_if(fields, [](const GrantField* field) {
      return field->flag.empty() && !std::holds_alternative<field::AllLimits>(field->kind);
    });
    return fields;
  }();
  return asked;
}

bool same_field(const GrantField& field, const Grant& one, const Grant& other) {
  return std::visit(Comparison{one, other}, field.kind);
}

bool same_terms(const Grant& one, const Grant& other) {
  return one.token_hash == other.token_hash && std::ranges::all_of(grant_fields(), [&](const GrantField& field) {
           return field.key == "ended_at" || same_field(field, one, other);
         });
}

std::vector<RuleLine> rule_lines(const GrantSpec& spec) {
  std::vector<RuleLine> lines;
  for (const GrantField& field : grant_fields()) {
    if (const auto* opening = std::get_if<field::Allowances>(&field.kind)) {
      for (const RuleSpec& rule : spec.*opening->asked) lines.push_back({rule.text, ListKind::allow});
    } else if (const auto* closing = std::get_if<field::Restrictions>(&field.kind)) {
      for (const std::string& text : spec.*closing->asked) lines.push_back({text, ListKind::deny});
    }
  }
  return lines;
}

std::size_t rule_count(const Grant& grant) {
  std::size_t count = 0;
  for (const GrantField& field : grant_fields()) {
    if (const auto* kind = std::get_if<field::Allowances>(&field.kind)) count += (grant.*kind->held).rules().size();
    if (const auto* kind = std::get_if<field::Restrictions>(&field.kind)) count += (grant.*kind->held).rules().size();
  }
  return count;
}

}  // namespace hallpass

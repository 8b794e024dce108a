#include "grants/rules/arguments.hpp"

#include <fmt/format.h>

#include <charconv>

#include "base/text/words.hpp"

namespace hallpass {
namespace {

using strict::Type;

constexpr std::size_t effort_of_a_step = 16;

std::optional<double> number_in(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('+')) text.remove_prefix(1);
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

/// Origins convert between types, each in its own way, and some read a string as JSON where they expect a list.
Truth test_scalar(const strict::Value& value, const Glob& wanted) {
  const std::string& pattern = wanted.pattern();
  const Spelling subject(value.string().value_or(std::string(value.raw())));
  if ((pattern == "true" || pattern == "false") && value.type() != Type::boolean) {
    return pattern == "true" && subject.text == pattern ? Truth::yes : Truth::unsure;
  }
  const bool has_exponent = value.type() == Type::number && subject.folded.contains('e');
  if (has_exponent && !wanted.is_literal()) return Truth::unsure;
  if (const Truth truth = wanted.test(subject); truth != Truth::no) return truth;
  const std::optional<double> number = number_in(pattern);
  const bool is_list = subject.folded.starts_with('[') && subject.folded.ends_with(']');
  return is_list || (number && number == number_in(subject.text)) ? Truth::unsure : Truth::no;
}

}  // namespace

ArgumentCheck::ArgumentCheck(std::string_view json, std::size_t& effort)
    : document_(strict::Document::parse(json.empty() ? "{}" : json)), effort_(effort) {}

Truth ArgumentCheck::test(std::span<const Condition> conditions) {
  if (!document_) return Truth::unsure;
  Truth all = Truth::yes;
  for (const Condition& condition : conditions) {
    const Truth truth = follow(document_->root(), condition.keys, condition.value);
    if (document_->ambiguous()) return Truth::unsure;
    if (truth == Truth::no) return truth;
    if (truth == Truth::unsure) all = truth;
  }
  return all;
}

bool ArgumentCheck::spend(std::size_t bytes) {
  if (bytes + effort_of_a_step > effort_) return false;
  effort_ -= bytes + effort_of_a_step;
  return true;
}

Truth ArgumentCheck::follow(const strict::Value& value, std::span<const std::string> keys, const Glob& wanted) {
  const Type type = value.type();
  if (type == Type::null) return keys.empty() && wanted.pattern() == "null" ? Truth::yes : Truth::no;
  if (keys.empty() && wanted.matches_all()) return Truth::yes;
  if (type == Type::array) return test_items(value, keys, wanted);
  if (type == Type::object) return keys.empty() ? Truth::unsure : enter(value, keys, wanted);
  if (!keys.empty()) return type == Type::string ? Truth::unsure : Truth::no;
  return spend(value.raw().size() + wanted.pattern().size()) ? test_scalar(value, wanted) : Truth::unsure;
}

Truth ArgumentCheck::enter(const strict::Value& object, std::span<const std::string> keys, const Glob& wanted) {
  if (!spend((object.items().size() + keys.size()) * effort_of_a_step)) return Truth::unsure;
  // Some origins take {"a.b": 1} for {"a": {"b": 1}}.
  if (keys.size() > 1 && object.find(fmt::to_string(fmt::join(keys, "."))) != nullptr) return Truth::unsure;
  const strict::Value* member = object.find(keys.front());
  return member == nullptr ? Truth::no : follow(*member, keys.subspan(1), wanted);
}

/// A number picks one item. Otherwise the answer is sure only if all of them give it.
Truth ArgumentCheck::test_items(const strict::Value& array, std::span<const std::string> keys, const Glob& wanted) {
  const std::span<const strict::Value> items = array.items();
  if (const auto index = keys.empty() ? std::nullopt : lexical::parse_number(keys.front())) {
    return *index < items.size() ? follow(items[*index], keys.subspan(1), wanted) : Truth::no;
  }
  std::optional<Truth> all;
  for (const strict::Value& item : items) {
    const Truth truth = spend(0) ? follow(item, keys, wanted) : Truth::unsure;
    if (truth == Truth::unsure || truth != all.value_or(truth)) return Truth::unsure;
    all = truth;
  }
  return all.value_or(Truth::no);
}

}  // namespace hallpass

#include "grants/rules/action_pattern.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "base/text/words.hpp"

namespace hallpass {
namespace {

constexpr std::string_view branch_prefix = "refs/heads/";
constexpr std::string_view word_ends = " \t,{}";
constexpr std::string_view key_ends = " \t,{}.=!<>~[]";

std::unexpected<std::string> misspelt(std::string sentence) { return std::unexpected(std::move(sentence)); }

bool is_gap(char c) { return c == ' ' || c == '\t'; }

bool take_mark(std::string_view& text, char mark) {
  if (!text.starts_with(mark)) return false;
  text.remove_prefix(1);
  lexical::take_while(text, is_gap);
  return true;
}

/// What follows a backslash.
Result<char> take_escaped(std::string_view& text) {
  const std::string_view digits = text.substr(std::min<std::size_t>(text.size(), 1), 2);
  if (std::uint8_t byte = 0; text.starts_with('x') && digits.size() == 2 &&
                             std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end()) {
    text.remove_prefix(3);
    return static_cast<char>(byte);
  }
  if (text.empty() || text.front() < ' ' || text.front() > '~' || lexical::is_alphanumeric(text.front())) {
    return misspelt(R"(a backslash stands before a mark, as in \* or \\, or begins a byte, as in \x0a)");
  }
  const char mark = text.front();
  text.remove_prefix(1);
  return mark;
}

/// A name, key or value, as a Glob takes it.
Result<std::string> take_word(std::string_view& text, std::string_view ends) {
  if (text.starts_with('\'') || text.starts_with('=')) {
    return misspelt(R"(a name or value begins with ' or =: write one =, and quotes as in {title="a b"})");
  }
  const std::size_t size = text.size();
  std::string word;
  bool quoted = false;
  while (!text.empty() && (quoted || !ends.contains(text.front()))) {
    const char c = text.front();
    text.remove_prefix(1);
    if (c == '"') {
      quoted = !quoted;
    } else if (c == '*') {
      if (!word.ends_with(Glob::wildcard)) word += Glob::wildcard;
    } else {
      const Result<char> plain = c == '\\' ? take_escaped(text) : c;
      if (!plain) return misspelt(plain.error());
      if (*plain == Glob::wildcard || *plain == Glob::foreign)
        return misspelt("no name or value has the byte 00 or ff");
      word += *plain;
    }
  }
  if (quoted) return misspelt(R"(a quote is not closed: close it, or write \" for the character)");
  if (text.size() == size) return misspelt("a name, argument or value is missing: write mcp:tool=a,b{repo=acme/*}");
  return word;
}

/// The inverse of `take_word`.
std::string spell_word(std::string_view word, std::string_view ends) {
  std::string out;
  for (const char c : word) {
    if (c == Glob::wildcard) {
      out += '*';
    } else if (c < ' ' || c > '~' || (c == '#' && out.ends_with(' '))) {
      // In a file of rules, such a # would begin a comment.
      out += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    } else {
      out.append(c == '*' || c == '"' || c == '\\' ? "\\" : "").push_back(c);
    }
  }
  const bool is_bare = !word.empty() && word.find_first_of(ends) == std::string_view::npos && word.front() != '\'' &&
                       word.front() != '=';
  return is_bare ? out : '"' + out + '"';
}

Result<Verb> take_verb(std::string_view& text) {
  const std::string word = lowered(text.substr(0, text.find_first_of("={")));
  text.remove_prefix(word.size());
  const auto* found = std::ranges::find(verb_table, word, &VerbInfo::text);
  if (found != verb_table.end()) return static_cast<Verb>(found - verb_table.begin());
  const std::string kind = word.substr(0, word.find(':') + 1);
  std::vector<std::string_view> known;
  for (const VerbInfo& verb : verb_table) {
    if (verb.text.starts_with(kind)) known.push_back(verb.text);
  }
  if (known.empty()) {
    return misspelt(
        fmt::format("{} is no kind of action: write one of {}", quote(kind), fmt::join(protocol_names, ", ")));
  }
  return misspelt(
      fmt::format("{} is no action: write one of {}, in a rule of its own", quote(word), fmt::join(known, ", ")));
}

/// Names of other things than refs have a colon, which no ref has.
bool is_full_ref(std::string_view name) { return name.starts_with("refs/") || name.contains(':'); }

Result<void> take_names(std::string_view& text, ActionPattern& pattern) {
  if (pattern.verb == Verb::git_fetch || pattern.verb == Verb::mcp_session) {
    return misspelt(fmt::format("{} has no names: remove the = and what follows it", pattern.text));
  }
  bool all = false;
  for (char mark = '='; take_mark(text, mark); mark = ',') {
    Result<std::string> name = take_word(text, word_ends);
    if (!name) return misspelt(std::move(name.error()));
    if (name->empty()) return misspelt("a name is empty: leave out the = to mean every name");
    if (pattern.protocol() == Protocol::graphql && !lexical::is_word(*name, {"_\0", 2})) {
      return misspelt("a root field's name has only letters, digits and _: join several with commas");
    }
    all = all || Glob(*name).matches_all();
    std::string_view shown = *name;
    if (pattern.protocol() == Protocol::git && shown.starts_with(branch_prefix)) {
      const std::string branch = name->substr(branch_prefix.size());
      if (!branch.empty() && !is_full_ref(branch) && !Glob(branch).matches_all())
        shown.remove_prefix(branch_prefix.size());
    }
    pattern.text += mark + spell_word(shown, word_ends);
    pattern.names.emplace_back(subject_of(pattern.verb, *name));
  }
  if (all) pattern.names.clear();
  return {};
}

Result<Condition> take_condition(std::string_view& text, std::string& spelled) {
  std::vector<std::string> keys;
  do {
    Result<std::string> key = take_word(text, key_ends);
    if (!key) return misspelt(std::move(key.error()));
    if (key->contains(Glob::wildcard)) return misspelt("an argument's name has no *: name it in full");
    spelled.append(keys.empty() ? "" : ".").append(spell_word(*key, key_ends));
    keys.push_back(std::move(*key));
  } while (take_mark(text, '.'));
  lexical::take_while(text, is_gap);
  if (!take_mark(text, '=')) {
    return misspelt(
        R"(a condition is ARGUMENT=VALUE: write a rule for each value, and one with a comma in quotes, as in {to="a,b"})");
  }
  Result<std::string> value = take_word(text, word_ends);
  if (!value) return misspelt(std::move(value.error()));
  lexical::take_while(text, is_gap);
  spelled.append("=").append(spell_word(*value, word_ends));
  return Condition{std::move(keys), Glob(std::move(*value))};
}

Result<void> take_conditions(std::string_view& text, ActionPattern& pattern) {
  if (pattern.protocol() == Protocol::git || pattern.verb == Verb::mcp_session) {
    return misspelt(
        fmt::format("{} has no arguments: remove the braces, and join names with commas", info(pattern.verb).text));
  }
  for (char mark = '{'; take_mark(text, mark); mark = ',') {
    Result<Condition> condition = take_condition(text, pattern.conditions_text += mark);
    if (!condition) return misspelt(std::move(condition.error()));
    pattern.conditions.push_back(std::move(*condition));
  }
  if (!take_mark(text, '}')) {
    return misspelt(
        R"(its conditions do not end with }: put a value with a space or a brace in quotes, as in {title="a b"})");
  }
  pattern.text += pattern.conditions_text += '}';
  return {};
}

}  // namespace

std::size_t ActionPattern::size_in(std::string_view rule) {
  std::string_view rest = rule;
  const std::string kind = lowered(lexical::take_while(rest, lexical::is_letter));
  // "mcp:3000" is a host and its port.
  if (kind.empty() || kind == "preset" || rest.size() < 2 || rest[0] != ':' || !lexical::is_letter(rest[1])) return 0;
  if (std::ranges::count(protocol_names, kind) == 0 && !rest.contains(' ')) return 0;
  bool quoted = false;
  bool braced = false;
  bool after_comma = false;
  for (std::size_t at = 0; at < rule.size(); ++at) {
    const char c = rule[at];
    if (is_gap(c) && !quoted && !braced && !after_comma) return at;
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (!quoted && (c == '{' || c == '}')) braced = c == '{';
    if (!is_gap(c)) after_comma = c == ',';
  }
  return rule.size();
}

Result<ActionPattern> ActionPattern::parse(std::string_view text) {
  const Result<Verb> verb = take_verb(text);
  if (!verb) return misspelt(verb.error());
  ActionPattern pattern{.verb = *verb, .text = std::string(info(*verb).text)};
  Result<void> taken;
  if (text.starts_with('=')) taken = take_names(text, pattern);
  if (taken && text.starts_with('{')) taken = take_conditions(text, pattern);
  if (!taken) return misspelt(std::move(taken.error()));
  if (!text.empty()) {
    return misspelt(fmt::format(
        "{} follows the action: its names come first, then one pair of braces, a space and the host", quote(text)));
  }
  return pattern;
}

Truth ActionPattern::test_name(const Spelling& subject) const {
  Truth best = names.empty() ? Truth::yes : Truth::no;
  for (const Glob& name : names) {
    const Truth truth = name.test(subject);
    if (truth == Truth::yes) return truth;
    if (truth == Truth::unsure) best = truth;
  }
  return best;
}

bool ActionPattern::brings(Verb nameless) const {
  return verb == nameless || (nameless == Verb::git_push && verb == Verb::git_delete) ||
         (nameless == Verb::mcp_session && protocol() == Protocol::mcp);
}

bool ActionPattern::asks_no_more_than(const ActionPattern& narrower) const {
  return std::ranges::all_of(conditions, [&](const Condition& own) {
    return std::ranges::any_of(narrower.conditions, [&](const Condition& other) {
      return own.keys == other.keys &&
             (own.value.pattern() == other.value.pattern() || own.value.test(other.value.sample()) == Truth::yes);
    });
  });
}

std::string subject_of(Verb verb, std::string_view name) {
  const bool is_branch = info(verb).protocol == Protocol::git && !is_full_ref(name);
  return std::string(is_branch ? branch_prefix : "").append(name);
}

std::string pattern_for(const Action& action) {
  std::string name = action.name;
  // So that no parser takes the pattern, since none can name this action alone.
  std::ranges::replace(name, Glob::wildcard, Glob::foreign);
  return std::string(info(action.verb).text) + (name.empty() ? "" : "=" + spell_word(name, word_ends));
}

}  // namespace hallpass

#pragma once

#include <initializer_list>
#include <span>
#include <variant>

#include "grants/terms/grant.hpp"

// The fields of a grant as data. JSON, YAML, flags, profiles, delegation and replication each walk the one table in
// field_table.cpp and know only the kinds below. In a kind, `asked` is the member of a request and `held` of a grant.
namespace hallpass {
namespace field {

/// What the server sets, and nobody asks for.
template <class T>
struct Fact {
  T Grant::* held;
};

struct Text {
  std::string GrantSpec::* asked;
  std::string Grant::* held;
};

/// A grant holds the time of its end instead.
struct Lifetime {
  std::optional<Duration> GrantSpec::* asked;
};

/// Rules that open something. They follow the profile's, and must lie within the ceiling and every ancestor's.
struct Allowances {
  std::vector<RuleSpec> GrantSpec::* asked;
  RuleSet Grant::* held;
};

/// Rules that open nothing unasked. They follow the profile's. A child has no copy: each decision asks its ancestors.
struct Restrictions {
  std::vector<std::string> GrantSpec::* asked;
  RuleSet Grant::* held;
};

/// They must lie within the profile's, which are also the default.
struct Networks {
  std::vector<Network> GrantSpec::* asked;
  std::vector<Network> Grant::* held;
};

/// A request's replace the profile's, and a parent's replace both.
struct Labels {
  std::map<std::string, std::string> GrantSpec::* asked;
  std::map<std::string, std::string> Grant::* held;
};

/// Joined with the profile's and sorted. A child may have only those that every ancestor has.
struct Names {
  std::vector<std::string> GrantSpec::* asked;
  std::vector<std::string> Grant::* held;
};

/// Stands for one sandbox, so no child has one.
struct Sandbox {
  std::optional<Address> GrantSpec::* asked;
  std::optional<Address> Grant::* held;
};

/// All of `limit_fields()`, under one key.
struct AllLimits {};

/// A small number, a bool or an enumeration, which `level` below reaches as a number. A request's replaces the
/// profile's, and a child gets the stricter of its own and its parent's.
struct Level {
  enum class Form : std::uint8_t { number, flag, word };
  enum class Stricter : std::uint8_t { lower, higher };

  Form form;
  Stricter stricter;
  std::span<const std::string_view> words;  ///< Of an enumeration, in its order.
  std::optional<unsigned> (*asked)(const GrantSpec&);
  void (*ask)(GrantSpec&, unsigned);
  unsigned (*held)(const Grant&);
  void (*hold)(Grant&, unsigned);

  Result<unsigned> parse_word(std::string_view word) const;
};

template <auto Asked, auto Held>
constexpr Level level(Level::Stricter stricter, std::span<const std::string_view> words = {}) {
  using T = std::remove_cvref_t<decltype(std::declval<Grant>().*Held)>;
  constexpr Level::Form plain = std::is_same_v<T, bool> ? Level::Form::flag : Level::Form::number;
  return {std::is_enum_v<T> ? Level::Form::word : plain,
          stricter,
          words,
          [](const GrantSpec& spec) {
            const std::optional<T>& value = spec.*Asked;
            return value ? std::optional(static_cast<unsigned>(*value)) : std::nullopt;
          },
          [](GrantSpec& spec, unsigned value) { spec.*Asked = static_cast<T>(value); },
          [](const Grant& grant) { return static_cast<unsigned>(grant.*Held); },
          [](Grant& grant, unsigned value) { grant.*Held = static_cast<T>(value); }};
}

using Kind = std::variant<Fact<std::string>, Fact<Instant>, Fact<GrantState>, Text, Lifetime, Allowances, Restrictions,
                          Networks, Labels, Names, Sandbox, AllLimits, Level>;

}  // namespace field

/// When stored JSON has a field. A new one is `when_set`, so that old grants still read and old digests still hold.
enum class Stored : std::uint8_t { when_set, always, or_null, no };

struct GrantField {
  std::string_view key;  ///< In JSON and YAML.
  field::Kind kind;
  Stored stored = Stored::when_set;
  unsigned most = 0;  ///< The items of Networks, Labels or Names, or the value of a Level that is a number.
  bool in_profiles = true;
  bool in_check = false;  ///< It bears on what a grant reaches, so `check` takes its flag.
  std::string_view flag;  ///< For a list, the name of one item.
  std::string_view help;
  std::string_view example;  ///< Of a text, for a message about YAML.
};

/// A request's replaces the profile's, and that the policy's default. A child gets no more than its parent has.
struct LimitField {
  std::string_view key;  ///< With dashes, it is also the flag.
  std::optional<std::uint64_t> GrantSpec::* asked;
  std::uint64_t Limits::* held;
  Stored stored = Stored::when_set;
  bool is_size = false;
  std::uint64_t most = 1'000'000'000'000;  ///< Of a number in YAML.
  std::string_view help;
};

/// In the order of stored JSON.
std::span<const GrantField> grant_fields();
std::span<const LimitField> limit_fields();

/// The fields with these keys, and then the others in the table's order.
std::vector<const GrantField*> fields_led_by(std::initializer_list<std::string_view> keys);
/// Those that a request may have, in the order of its JSON.
std::span<const GrantField* const> asked_fields();

bool same_field(const GrantField& field, const Grant& one, const Grant& other);
/// Whether two versions of a grant agree in every field, in their state and in their token. `ended_at` does not count.
bool same_terms(const Grant& one, const Grant& other);

struct RuleLine {
  std::string_view text;
  ListKind list;
};

/// Of all the lists in `spec`, which they point into.
std::vector<RuleLine> rule_lines(const GrantSpec& spec);
/// In all its lists.
std::size_t rule_count(const Grant& grant);

}  // namespace hallpass

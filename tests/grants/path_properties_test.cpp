#include <algorithm>
#include <functional>
#include <random>
#include <set>

#include "base/text/lexical.hpp"
#include "tests/grants/fixtures.hpp"

// The model lists the readings of a path one by one, as origins make them, and matches each in the plainest way.
namespace hallpass::test {
namespace {

using Strings = std::set<std::string>;

Lines split(const std::string& path) {
  Lines segments;
  for (const char c : path) {
    if (c == '/' || segments.empty()) segments.emplace_back();
    if (c != '/') segments.back() += c;
  }
  return segments;
}

std::string each_segment(const std::string& path, const std::function<std::string(const std::string&)>& change) {
  std::string out;
  for (const std::string& segment : split(path)) out += "/" + change(segment);
  return out;
}

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (auto at = text.find(from); at != std::string::npos; at = text.find(from, at)) text.replace(at, from.size(), to);
  return text;
}

std::string decoded_once(const std::string& path) {
  std::string out;
  for (std::size_t i = 0; i < path.size(); ++i) {
    const bool escape =
        path[i] == '%' && i + 2 < path.size() && std::isxdigit(path[i + 1]) != 0 && std::isxdigit(path[i + 2]) != 0;
    out += escape ? static_cast<char>(std::stoi(path.substr(i + 1, 2), nullptr, 16)) : path[i];
    if (escape) i += 2;
  }
  return out;
}

Lines one_step_from(const std::string& path) {
  const auto trim = [](const std::string& s) {
    return s == "." || s == ".." ? s : s.substr(0, s.find_last_not_of(". ") + 1);
  };
  return {decoded_once(path),
          replaced(path, "\\", "/"),
          replaced(path, "//", "/"),
          replaced(path, "\xc0\xaf", "/"),
          replaced(path, "\xc0\xae", "."),
          each_segment(path, [](const std::string& s) { return s.substr(0, s.find(';')); }),
          each_segment(path, trim),
          path.substr(0, path.find('\0')),
          path.substr(0, path.find('?')),
          path.substr(0, path.find(';'))};
}

Strings readings(const std::string& path) {
  Strings all{path};
  for (Lines pending{path}; !pending.empty();) {
    const Lines next = one_step_from(pending.back());
    pending.pop_back();
    for (const std::string& reading : next) {
      if (all.insert(reading).second) pending.push_back(reading);
    }
  }
  return all;
}

bool climbs(const std::string& reading) { return (reading + "/").contains("/../"); }

bool matches(const Lines& pattern, const std::string& reading) {
  Lines segments = split(reading);
  std::erase(segments, ".");
  for (std::size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == "**") return true;
    if (i == segments.size() || (pattern[i] == "*" ? segments[i].empty() : pattern[i] != segments[i])) return false;
  }
  return segments.size() == pattern.size();
}

class PathProperty : public testing::Test {
 protected:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::string one_of(const Lines& choices) { return choices[below(choices.size())]; }

  std::string some_pattern() {
    std::string pattern;
    for (std::size_t n = below(3); n > 0; --n) pattern += one_of({"/a", "/b", "/*"});
    return pattern + one_of({"/a", "/*", "/**"});
  }

  std::string some_path(bool plain) {
    static const Lines odd{"a", "b",  "A",   "%61", "%2561", "/",   "%2f", "%252F",  "\\",     "%5c", ";",  ";x",
                           ".", "..", "%2e", "%20", "%00",   "%3f", "%3b", "%c0%af", "%c0%ae", "%",   "%25"};
    std::string path;
    for (std::size_t n = 1 + below(3); n > 0; --n) {
      path += one_of({"/a", "/b", plain ? "/c" : "/"});
      for (std::size_t more = plain ? 0 : below(3); more > 0; --more) path += one_of(odd);
    }
    return path;
  }

  std::string some_rule() {
    return one_of({"", "GET ", "PUT ", "GET,PUT "}) + one_of({"a.test", ".a.test"}) + one_of({":1", ":2", ":1-2"}) +
           (below(4) == 0 ? "" : some_pattern());
  }

  static Reason get(const Grant& grant, const std::string& path) {
    const std::array chain{&grant};
    return decide({.inspect = true}, chain, {to("a.test:443"), Address(), HttpLine{"GET", path}}, start).reason;
  }

 private:
  std::mt19937 random_{std::mt19937::default_seed};
};

TEST_F(PathProperty, WhatIsAllowedMatchesInEveryReadingAndWhatIsNotDeniedInNone) {
  int allowed = 0;
  int denied = 0;
  for (int run = 0; run < 3000; ++run) {
    const bool plain = run % 4 == 0;
    const std::string path = some_path(plain);
    const Strings all = readings(path);
    const std::string text = some_pattern();
    SCOPED_TRACE(testing::Message() << text << " for " << path);
    const Lines pattern = split(text);
    const bool in_every = std::ranges::all_of(all, [&](const auto& r) { return !climbs(r) && matches(pattern, r); });
    const bool in_any =
        std::ranges::any_of(all, [&](const auto& r) { return climbs(r) || matches(pattern, lexical::lowered(r)); });

    const bool allows = get(grant_of({"a.test" + text}), path) == Reason::allowed;
    const bool denies = get(grant_of({"a.test"}, {"a.test" + text}), path) != Reason::allowed;
    ASSERT_TRUE(plain ? allows == in_every : !allows || in_every);
    ASSERT_TRUE(plain ? denies == in_any : denies || !in_any);
    allowed += allows && !plain ? 1 : 0;
    denied += denies && !plain ? 1 : 0;
  }
  EXPECT_GT(allowed, 100);
  EXPECT_LT(denied, 1800);
}

TEST_F(PathProperty, AListDecidesAsItsRulesDoOneByOne) {
  for (int run = 0; run < 1000; ++run) {
    const Lines lines{"a.test" + some_pattern(), "a.test" + some_pattern(), ".a.test" + some_pattern()};
    const std::string path = some_path(run % 2 == 0);
    const auto allows = [&](const Lines& list) { return get(grant_of(list), path) == Reason::allowed; };
    const auto denies = [&](const Lines& list) { return get(grant_of({"a.test"}, list), path) != Reason::allowed; };
    ASSERT_EQ(allows(lines), std::ranges::any_of(lines, [&](const auto& line) { return allows({line}); })) << path;
    ASSERT_EQ(denies(lines), std::ranges::any_of(lines, [&](const auto& line) { return denies({line}); })) << path;
  }
}

/// Whether one of `wider` has every path of `narrow`, which patterns of three segments show on paths of up to four.
bool one_holds_the_paths(const std::vector<const Rule*>& wider, const Rule& narrow) {
  Lines paths{""};
  for (std::size_t i = 0; i < 1 + 3 + 9 + 27; ++i) {
    for (const char* segment : {"/a", "/b", "/c"}) paths.push_back(paths[i] + segment);
  }
  const auto pattern_of = [](const Rule& rule) { return split(rule.path().empty() ? "/**" : rule.path()); };
  const Lines inner = pattern_of(narrow);
  std::erase_if(paths, [&](const std::string& path) { return !matches(inner, path); });
  return std::ranges::any_of(wider, [&](const Rule* rule) {
    const Lines outer = pattern_of(*rule);
    return std::ranges::all_of(paths, [&](const std::string& path) { return matches(outer, path); });
  });
}

bool model_covers(const RuleSet& list, const Rule& narrow) {
  const auto has = [](const Rule& rule, const Destination& where, const std::string& method) {
    // The empty method stands for a tunnel that is not inspected.
    const bool by_method = rule.methods().empty() || std::ranges::count(rule.methods(), method) > 0;
    return rule.covers_host(where.host) && rule.covers_port(where.port) &&
           (method.empty() ? !rule.is_http() : by_method);
  };
  for (const char* where : {"a.test:1", "a.test:2", "z.a.test:1", "z.a.test:2"}) {
    for (const char* method : {"", "GET", "PUT", "POST"}) {
      if (!has(narrow, to(where), method)) continue;
      std::vector<const Rule*> wider;
      for (const TimedRule& timed : list.rules()) {
        if (has(timed.rule, to(where), method)) wider.push_back(&timed.rule);
      }
      if (!one_holds_the_paths(wider, narrow)) return false;
    }
  }
  return true;
}

TEST_F(PathProperty, CoversAgreesWithTryingEveryRequest) {
  int covered = 0;
  for (int run = 0; run < 1000; ++run) {
    const RuleSet list = rules({some_rule(), some_rule(), some_rule(), some_rule()});
    const Rule narrow = rule(some_rule());
    const bool covers = list.covers(narrow, start);
    ASSERT_EQ(covers, model_covers(list, narrow)) << narrow.text() << " in " << testing::PrintToString(texts(list));
    covered += covers ? 1 : 0;
  }
  EXPECT_GT(covered, 100);
  EXPECT_LT(covered, 900);
}

TEST_F(PathProperty, ACoveredRuleAllowsNoOddPathThatItsCoverRefuses) {
  for (int run = 0; run < 3000; ++run) {
    const std::string path = some_path(false);
    const Grant wide = grant_of({"a.test" + some_pattern()});
    const auto narrow = Rule::parse("a.test" + (run % 2 == 0 ? path : some_pattern()), ListKind::allow);
    if (!narrow || !narrow->is_http() || !wide.allow.covers(*narrow, start)) continue;
    if (get(grant_of({narrow->text()}), path) != Reason::allowed) continue;
    ASSERT_EQ(get(wide, path), Reason::allowed) << narrow->text() << " for " << path;
  }
}

}  // namespace
}  // namespace hallpass::test

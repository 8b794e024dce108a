#include "proxy/gate/question.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text/escape.hpp"
#include "base/text/terminal.hpp"
#include "grants/advice.hpp"
#include "grants/rules/narrowest.hpp"
#include "proxy/gate/outline.hpp"
#include "proxy/inspect/inspection.hpp"

namespace hallpass {
namespace {

constexpr std::size_t room_for_path = 1024;
constexpr std::size_t room_for_actions = 8 * std::size_t{1024};
constexpr std::size_t room_for_rules = 8 * std::size_t{1024};
constexpr std::size_t room_for_arguments = 16 * std::size_t{1024};
/// Of each string and array in arguments that do not fit, so that one long value cannot push the others out of sight.
constexpr std::size_t room_for_value = 512;
/// So much beyond a cut is masked too, because the front of a secret would no longer be recognised.
constexpr std::size_t masked_beyond_cut = 8 * std::size_t{1024};
constexpr std::size_t most_rules_offered = 64;

std::string masked_front(const Attempt& attempt, std::string_view text, std::size_t longest) {
  std::string front(text.substr(0, longest + masked_beyond_cut));
  if (attempt.inspection) front = attempt.inspection->without_secrets(std::move(front));
  mask_tokens(front);
  front.resize(std::min(front.size(), longest));
  return front;
}

/// JSON without its blanks, which could hide the rest, and shortened until it fits.
std::string compacted(const Attempt& attempt, std::string_view json, std::size_t room, bool& cut) {
  const auto front = [&](std::string_view text, std::size_t longest) { return masked_front(attempt, text, longest); };
  Outline outline;
  for (const std::size_t each : {room, room_for_value, room_for_value / 8, std::size_t{0}}) {
    if (each == room && json.size() > room) continue;
    outline = outline_of(json, each, room + masked_beyond_cut, front);
    if (printable(outline.text).size() <= room) break;
  }
  cut = outline.cut;
  return std::move(outline.text);
}

std::string_view packing_of(std::string_view body) {
  return body.starts_with("\x1f\x8b") ? "gzip" : body.starts_with("\x28\xb5\x2f\xfd") ? "zstd" : "";
}

struct Source {
  std::string of;
  std::string_view text;
  bool is_json = false;
};

Excerpt excerpt_of(const Attempt& attempt, const Source& source, std::size_t room) {
  Excerpt excerpt{.of = source.of, .bytes = source.text.size()};
  std::string shortened;
  if (source.is_json) {
    shortened = compacted(attempt, source.text, room, excerpt.cut);
  } else if (const std::string_view packing = packing_of(source.text); !packing.empty()) {
    shortened = fmt::format("[compressed with {}, and not shown]", packing);
    excerpt.cut = true;
  }
  const std::string_view whole = shortened.empty() ? source.text : shortened;
  excerpt.text = printable(masked_front(attempt, whole, room));
  excerpt.cut = excerpt.cut || whole.size() > room || excerpt.text.size() > room;
  if (excerpt.text.size() > room) excerpt.text.resize(front_within(excerpt.text, room).size());
  return excerpt;
}

std::vector<Excerpt> arguments_of(const Attempt& attempt, const HeldRequest& request, std::string_view target,
                                  std::string_view body) {
  std::vector<Source> sources;
  bool shows_body = !body.empty();
  for (std::size_t i = 0; i < request.actions.size(); ++i) {
    const Action& action = attempt.reading->actions[i];
    if (!action.arguments.empty()) sources.push_back({request.actions[i], action.arguments, true});
    shows_body = shows_body && action.arguments.empty() && info(action.verb).protocol != Protocol::git;
  }
  if (const std::size_t mark = target.find('?'); mark != std::string_view::npos) {
    sources.push_back({"query", target.substr(mark + 1)});
  }
  if (shows_body) {
    const std::size_t first = body.find_first_not_of(" \t\r\n");
    const bool is_long = body.size() > room_for_arguments / (sources.size() + 1);
    sources.push_back({"body", body, is_long && first != std::string_view::npos && first == body.find_first_of("{[")});
  }
  std::vector<Excerpt> excerpts;
  std::size_t room = room_for_arguments;
  for (const Source& source : sources) {
    room -= excerpts.emplace_back(excerpt_of(attempt, source, room / (sources.size() - excerpts.size()))).text.size();
  }
  return excerpts;
}

HeldRequest held_request_of(const Attempt& attempt) {
  const auto& [host, port] = *attempt.destination;
  HeldRequest held{.method = "CONNECT", .host = masked_front(attempt, host.text(), room_for_path), .port = port};
  if (attempt.path.empty()) return held;
  const auto line_part = [&](const std::string& text) {
    return printable(masked_front(attempt, text, room_for_path)) + (text.size() > room_for_path ? "..." : "");
  };
  held.method = line_part(attempt.method);
  held.path = line_part(attempt.path);
  held.target_sha256 = attempt.reading->target_sha256;
  held.body_sha256 = attempt.reading->body_sha256;
  std::size_t taken = 0;
  for (const Action& action : attempt.reading->actions) {
    const std::string text = action.text();
    taken += text.size();
    if (taken > room_for_actions) break;
    held.actions.push_back(masked_front(attempt, text, text.size()));
  }
  held.more_actions = attempt.reading->actions.size() - held.actions.size();
  return held;
}

/// Whether requests to this host are told apart. If so, a rule for all of it would be too wide.
bool goes_by_request(const Ruling& ruling) {
  const Destination& to = *ruling.attempt.destination;
  const auto has_http_rule = [&](const auto& published) {
    const Grant& grant = published->grant;
    return grant.ask.find_http(to.host, to.port).host != nullptr ||
           grant.allow.find_http(to.host, to.port).host != nullptr;
  };
  return ruling.attempt.tls || std::ranges::any_of(ruling.authority.grants, has_http_rule);
}

/// One for each action that is asked about, or else one for the request. Nothing where no rule can say it.
std::vector<std::optional<Rule>> narrowest_rules(const Ruling& ruling) {
  const Attempt& attempt = ruling.attempt;
  const auto chain = ruling.authority.chain();
  Request request = attempt.request();
  std::vector<std::optional<Rule>> rules;
  if (attempt.reading) {
    Reading alone{.tried = attempt.reading->tried};
    request.reading = &alone;
    for (const Action& action : attempt.reading->actions) {
      alone.actions = {action};
      if (decide(ruling.authority.policy->policy, {chain.data(), chain.size()}, request, ruling.decided_at).asks) {
        rules.push_back(narrowest_rule(action, request.destination, attempt.path));
      }
    }
  }
  if (!rules.empty()) return rules;
  return {narrowest_rule(request.destination, goes_by_request(ruling) ? request.http : std::nullopt)};
}

std::vector<std::string> rules_for(const Ruling& ruling) {
  std::vector<std::string> rules;
  std::size_t taken = 0;
  for (const std::optional<Rule>& rule : narrowest_rules(ruling)) {
    if (!rule) return {};
    const std::string text = on_one_port(*rule, *ruling.attempt.destination);
    if (masked_front(ruling.attempt, text, text.size()) != text) return {};
    if (std::ranges::count(rules, text) == 0) taken += rules.emplace_back(text).size();
    if (rules.size() > most_rules_offered || taken > room_for_rules) return {};
  }
  return rules;
}

}  // namespace

Question question_about(const Ruling& ruling, std::string_view target, std::string_view body) {
  Question question{.grant = ruling.authority.grants.front()->grant.id,
                    .request = held_request_of(ruling.attempt),
                    .rules = rules_for(ruling)};
  question.arguments = arguments_of(ruling.attempt, question.request, target, body);
  return question;
}

}  // namespace hallpass

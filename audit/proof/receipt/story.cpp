#include <fmt/core.h>

#include "audit/proof/receipt/ties.hpp"
#include "audit/proof/receipt/words.hpp"
#include "audit/record/deferred.hpp"
#include "audit/record/json_record.hpp"
#include "grants/via.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

constexpr std::size_t most_named = 20;

std::string listed(const boost::json::array& texts) {
  std::string list;
  for (std::size_t i = 0; i < std::min(texts.size(), most_named); ++i) {
    if (texts[i].is_string()) list.append(list.empty() ? "" : ", ").append(texts[i].get_string());
  }
  return texts.size() > most_named ? fmt::format("{} and {} more", list, texts.size() - most_named) : list;
}

std::string way_in(std::string_view via) {
  const std::optional<Via> known = parse_via(via);
  return known ? std::string(info(*known).phrase) : fmt::format("via {}", via);
}

void tell_request(Lines& lines, const Record& decision) {
  std::string what(text_field(decision, "method"));
  if (const auto path = text_field(decision, "path"); !path.empty()) what += fmt::format(" {}", path);
  lines.push_back(fmt::format("The request came from {} {}{}.", text_field(decision, "client"),
                              way_in(text_field(decision, "via")),
                              what.empty() || what == "CONNECT" ? "" : fmt::format(" ({})", what)));
  if (const auto count = number_field(decision, "count")) {
    lines.push_back(fmt::format("The record stands for {} denials.", *count));
  }
  std::string addresses;
  for (const auto& address : array_field(decision, "addresses")) {
    if (address.is_string()) addresses.append(addresses.empty() ? "" : ", ").append(address.get_string());
  }
  if (!addresses.empty()) lines.push_back(fmt::format("The destination's addresses were {}.", addresses));
  if (const auto sent = text_field(object_field(decision, "facts"), "upstream"); !sent.empty()) {
    lines.emplace_back(sent == "name" ? "It was routed to an upstream proxy by name, so no address was guarded here."
                                      : "It was routed to an upstream proxy by address.");
  }
  const Record& facts = object_field(decision, "facts");
  if (const auto secrets = text_field(facts, "secret"); !secrets.empty()) {
    lines.push_back(fmt::format("The proxy set these secrets in it: {}.", secrets));
  }
  if (const auto digest = text_field(facts, "body_sha256"); !digest.empty()) {
    lines.push_back(fmt::format("Its body has the SHA-256 {}.", digest));
  }
}

void tell_authority(Lines& lines, const ProvenRequest& request) {
  const Record& decision = *request.decision;
  if (const auto rule = text_field(decision, "rule"); !rule.empty()) {
    lines.push_back(fmt::format("The rule was {}.", rule));
  }
  for (const ProvenRecord& record : request.basis) {
    if (text_field(*record, "type") != "grant") continue;
    append(lines, tell_grant(*record));
    if (const auto event = text_field(*record, "event"); event != "created") {
      lines.push_back(fmt::format("  It had last been recorded as {}, by {} at {}.", event,
                                  text_field(*record, "actor"), text_field(*record, "time")));
    }
  }
  for (const ProvenRecord& record : request.basis) {
    if (text_field(*record, "type") != "policy") continue;
    lines.push_back(
        fmt::format("The policy was {}, loaded at {}.", text_field(*record, "digest"), text_field(*record, "time")));
  }
}

/// Those of `keys` that the record has; null for the others.
Record excerpt(const Record& record, std::initializer_list<std::string_view> keys) {
  Record fields;
  for (const std::string_view key : keys) fields[key] = record.contains(key) ? record.at(key) : nullptr;
  return fields;
}

}  // namespace

std::string tell_verdict(const Record& decision) {
  const std::string_view task = text_field(decision, "task");
  const std::string who = task.empty() ? "a client without a known task" : fmt::format("task {}", task);
  const auto port = number_field(decision, "port");
  std::string where(text_field(decision, "host"));
  if (port) where += fmt::format(":{}", *port);
  if (where.empty()) where = "a destination that was not read";
  const std::string actions = listed(array_field(decision, "actions"));
  if (!actions.empty()) where = fmt::format("{} at {}{}", actions, where, text_field(decision, "path"));
  if (const auto path = text_field(decision, "path");
      actions.empty() && !path.empty() && decision.contains("approval")) {
    where += fmt::format(" with {} {}", text_field(decision, "method"), path);
  }
  const std::string_view verdict = text_field(decision, "verdict");
  const std::string_view time = text_field(decision, "decided_at");
  if (is_deferred(decision)) {
    return fmt::format(
        "At {}, {} opened a tunnel for {}. Nothing was dialled for it: each request inside has its own decision.", time,
        who, where);
  }
  if (verdict == "allow") {
    const std::string_view what = !port ? "look up" : actions.empty() ? "reach" : "do";
    const std::string_view unlisted = text_field(decision, "would_deny");
    return fmt::format("At {}, {} was allowed to {} {}{}.", time, who, what, where,
                       unlisted.empty() ? ""
                                        : fmt::format(", although no rule covers that ({}): its grant only reports "
                                                      "what is unlisted",
                                                      unlisted));
  }
  if (verdict == "deny" && text_field(decision, "via") == name(Via::dns)) where.insert(0, "a look-up of ");
  const std::string_view what = verdict == "deny" ? "was refused"
                                : actions.empty() ? "could not reach"
                                                  : "could not do";
  return fmt::format("At {}, {} {} {}: {}.", time, who, what, where, text_field(decision, "reason"));
}

Lines tell_approval(const ProvenRequest& request) {
  const std::string_view id = text_field(*request.decision, "approval");
  if (id.empty()) return {};
  if (!request.answer) {
    return {fmt::format("It was held for an operator as {}. The receipt has no answer from before the decision.", id)};
  }
  const Record& answer = *request.answer;
  const std::string_view event = text_field(answer, "event");
  const std::string_view asked_at = text_field(answer, "requested_at");
  const std::string_view by = text_field(answer, "decided_by");
  const std::string_view at = text_field(answer, "decided_at");
  if (event != "approved" && event != "rejected") {
    return {fmt::format("It was held for an operator at {} as {}, and had no answer when that {} at {}.", asked_at, id,
                        event, at)};
  }
  if (is_standing(answer)) {
    const std::string_view digest = text_field(object_field(*request.decision, "facts"), "body_sha256");
    const Record& shown = object_field(answer, "request");
    const bool is_same =
        !digest.empty() && digest == text_field(shown, "body_sha256") &&
        text_field(object_field(*request.decision, "facts"), "target_sha256") == text_field(shown, "target_sha256");
    return {fmt::format("{} approved at {} whatever these rules cover, until {} ({}): {}.", by, at,
                        text_field(answer, "until"), id, listed(array_field(answer, "rules"))),
            fmt::format("  The request that was shown for it, at {}, {}.", asked_at,
                        is_same ? "has the same target and body as this one" : "may have been another")};
  }
  const bool is_tunnel = text_field(object_field(answer, "request"), "method") == "CONNECT";
  return {fmt::format("{} {} {} at {}. It had been held since {} ({}).", by, event,
                      is_tunnel ? "a tunnel to that host, whatever it carries," : "this very request", at, asked_at,
                      id)};
}

Lines tell_outcome(const ProvenRequest& request) {
  Lines lines;
  for (const ProvenRecord& stop : request.stops) {
    lines.push_back(fmt::format("It was refused midway, at {}: {} (decision {}).", text_field(*stop, "time"),
                                text_field(*stop, "reason"), text_field(*stop, "id")));
  }
  if (text_field(*request.decision, "verdict") != "allow") return lines;
  if (!request.close) {
    lines.emplace_back(
        "The receipt has no outcome. That proves nothing: the connection may have been open still, or its close "
        "record left out.");
    return lines;
  }
  const Record& close = *request.close;
  const auto number = [&](std::string_view key) { return number_field(close, key).value_or(0); };
  const std::string_view end = text_field(close, "end");
  std::string text = fmt::format("It ended {} at {}, with ", end == "done" ? "normally" : fmt::format("as {}", end),
                                 text_field(close, "time"));
  if (const auto status = number_field(close, "status")) text += fmt::format("status {} and ", *status);
  text += fmt::format("{}{} bytes sent and {} received in {} ms", close.contains("lower_bound") ? "at least " : "",
                      number("bytes_up"), number("bytes_down"), number("duration_ms"));
  if (const auto tokens = number_field(close, "model_tokens")) text += fmt::format(", for {} model tokens", *tokens);
  lines.push_back(text + '.');
  return lines;
}

Lines tell_grant(const Record& record) {
  Lines lines;
  const Record& terms = object_field(record, "terms");
  const std::string_view parent = text_field(terms, "parent");
  const std::string_view issuer = text_field(terms, "issued_by");
  const std::string source = parent.empty() ? fmt::format("issued{}{}", issuer.empty() ? "" : " by ", issuer)
                                            : fmt::format("delegated from grant {}", parent);
  lines.push_back(fmt::format("Grant {} of task {} was {} at {}, to end at {}.", text_field(terms, "id"),
                              text_field(terms, "task"), source, text_field(terms, "created_at"),
                              text_field(terms, "expires_at")));
  if (record.contains("abridged")) {
    lines.push_back(
        fmt::format("  It was {} by then, so that record leaves out its rules.", text_field(terms, "state")));
  }
  if (const auto address = text_field(terms, "sandbox_address"); !address.empty()) {
    lines.push_back(fmt::format("  It stands for the sandbox at {}.", address));
  }
  for (const auto& secret : array_field(terms, "secrets")) {
    if (secret.is_string())
      lines.push_back(fmt::format("  It may use the secret {}.", std::string_view(secret.get_string())));
  }
  for (const auto& label : object_field(terms, "labels")) {
    const std::string_view key = label.key();
    lines.push_back(fmt::format("  It has the label {}={}.", key, text_field(object_field(terms, "labels"), key)));
  }
  return lines;
}

Lines tell(const Proven& proven) {
  if (!proven.task.empty()) return tell_task(proven);
  const ProvenRequest& request = proven.requests.front();
  const Record& decision = *request.decision;
  Lines lines{tell_verdict(decision)};
  append(lines, tell_approval(request));
  append(lines, tell_outcome(request));
  tell_request(lines, decision);
  tell_authority(lines, request);
  lines.emplace_back(
      proven.decided_again
          ? "Decided again from these records, the request has the same result."
          : "It was not decided again: no grant was asked, or the record does not have all that was decided on.");
  const Checkpoint& checkpoint = proven.logs.front().checkpoint;
  lines.push_back(fmt::format("Decision {} is record {} of {} that the log {} has signed.", text_field(decision, "id"),
                              number_field(decision, "seq").value_or(0), checkpoint.head.size, checkpoint.origin));
  return lines;
}

Record describe_request(const ProvenRequest& request) {
  Record fields;
  fields["decision"] = *request.decision;
  boost::json::array& grants = fields["grants"].emplace_array();
  for (const ProvenRecord& record : request.basis) {
    if (text_field(*record, "type") != "grant") continue;
    grants.emplace_back(
        excerpt(object_field(*record, "terms"), {"id", "task", "parent", "issued_by", "created_at", "expires_at"}));
  }
  const ProvenRecord& approval = request.answer ? request.answer : request.asked;
  fields["approval"] = approval ? boost::json::value(*approval) : nullptr;
  boost::json::array& stops = fields["stops"].emplace_array();
  for (const ProvenRecord& stop : request.stops) stops.emplace_back(*stop);
  fields["close"] = request.close ? boost::json::value(*request.close) : nullptr;
  return fields;
}

}  // namespace hallpass::audit

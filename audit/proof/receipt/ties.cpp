#include "audit/proof/receipt/ties.hpp"

#include <algorithm>
#include <set>

#include "audit/proof/verify.hpp"
#include "base/text/json_fields.hpp"
#include "grants/reason.hpp"
#include "grants/rules/action_pattern.hpp"
#include "grants/rules/rule.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

/// A request that was let through in time is decided once its name is resolved.
constexpr Duration time_to_resolve = std::chrono::minutes(1);

bool agree_on(const Record& one, const Record& other, std::initializer_list<std::string_view> keys) {
  return std::ranges::all_of(keys, [&](std::string_view key) {
    return text_field(one, key) == text_field(other, key) && number_field(one, key) == number_field(other, key);
  });
}

std::set<std::string_view> actions_in(const Record& record) {
  std::set<std::string_view> texts;
  for (const boost::json::value& action : array_field(record, "actions")) {
    if (action.is_string()) texts.insert(action.get_string());
  }
  return texts;
}

/// Either list may have been cut or masked in its own way; the body's digest then binds the rest.
bool agree_on_actions(const Record& request, const Record& decision) {
  if (object_field(decision, "facts").contains("actions_altered")) return true;
  const auto shown = actions_in(request);
  const auto done = actions_in(decision);
  return number_field(request, "more_actions").value_or(0) > 0 ? std::ranges::includes(done, shown) : done == shown;
}

bool is_for_tunnel(const Record& approval) {
  return text_field(object_field(approval, "request"), "method") == "CONNECT";
}

/// In what the request that was held differs from the one that was decided; empty if in nothing.
std::string_view difference(const Record& approval, const Record& decision) {
  const Record& request = object_field(approval, "request");
  const Record& facts = object_field(decision, "facts");
  if (!agree_on(approval, decision, {"grant"})) return "grant";
  if (!agree_on(request, decision, {"port"})) return "port";
  if (!facts.contains("masked") && !agree_on(request, decision, {"host"})) return "host";
  if (is_for_tunnel(approval)) {
    return text_field(decision, "path").empty() || facts.contains("tunnel") ? "" : "kind of request";
  }
  if (!facts.contains("line_altered") && !agree_on(request, decision, {"method", "path"})) return "method or path";
  if (!agree_on_actions(request, decision)) return "list of actions";
  if (text_field(facts, "target_sha256").empty() || !agree_on(request, facts, {"target_sha256"})) return "target";
  if (text_field(facts, "body_sha256").empty() || !agree_on(request, facts, {"body_sha256"})) return "body";
  return {};
}

/// By their names alone, since arguments are not recorded. Not every action of a request need have been asked about.
bool names_an_action(const ActionPattern& pattern, const Record& decision) {
  if (object_field(decision, "facts").contains("actions_altered")) return true;
  return std::ranges::any_of(actions_in(decision), [&](std::string_view action) {
    const std::size_t mark = action.find('=');
    const auto* known = std::ranges::find(verb_table, action.substr(0, mark), &VerbInfo::text);
    if (known == verb_table.end()) return false;
    const auto verb = static_cast<Verb>(known - verb_table.begin());
    if (mark == std::string_view::npos) return pattern.brings(verb);
    return verb == pattern.verb && pattern.test_name(Spelling(subject_of(verb, action.substr(mark + 1)))) != Truth::no;
  });
}

/// As `difference`, for an approval of rules, which serves other requests too.
std::string_view difference_from_rules(const Record& approval, const Record& decision) {
  if (!agree_on(approval, decision, {"grant"})) return "grant";
  const auto until = parse_instant(text_field(approval, "until"));
  const auto decided_at = parse_instant(text_field(decision, "decided_at"));
  if (!until || !decided_at || *decided_at - time_to_resolve > *until) return "time";
  const auto host = Host::parse(text_field(decision, "host"));
  const auto port = static_cast<std::uint16_t>(number_field(decision, "port").value_or(0));
  const auto covers = [&](const boost::json::value& text) {
    const auto rule = Rule::parse(text.is_string() ? std::string_view(text.get_string()) : "", ListKind::allow);
    return rule && host && rule->covers_host(*host) && rule->covers_port(port) &&
           (rule->action() == nullptr || names_an_action(*rule->action(), decision));
  };
  return std::ranges::any_of(array_field(approval, "rules"), covers) ? "" : "host, port or action";
}

}  // namespace

bool needs_answer(const Record& decision) {
  if (text_field(decision, "verdict") != "allow")
    return text_field(decision, "reason") == name(Reason::approval_rejected) &&
           !text_field(decision, "approval").empty();
  return decision.contains("approval") || object_field(decision, "facts").contains("approval");
}

bool is_standing(const Record& answer) { return answer.contains("until"); }

void ApprovalLedger::note(const ProvenRecord& approval) {
  if (text_field(*approval, "kind") != "request") return;
  Known& known = known_[std::string(text_field(*approval, "id"))];
  (text_field(*approval, "event") == "requested" ? known.asked : known.answer) = approval;
}

Result<ApprovalLedger::Known> ApprovalLedger::redeem(const Record& decision) {
  const std::string_view id = text_field(decision, "approval");
  const bool is_allow = text_field(decision, "verdict") == "allow";
  const auto found = id.empty() ? known_.end() : known_.find(id);
  if (needs_answer(decision)) {
    if (id.empty()) return fault("it passed as approved, and names no approval");
    if (found == known_.end() && is_pruned_) return Known();
    if (found == known_.end() || !found->second.answer) {
      return fault("it cites the approval {}, whose answer is not on record before it", id);
    }
    const std::string_view event = text_field(*found->second.answer, "event");
    if (event != (is_allow ? "approved" : "rejected"))
      return fault("it cites the approval {}, which was {}", id, event);
  }
  if (found == known_.end()) return Known();
  Known& known = found->second;
  if (known.asked && known.answer &&
      (!agree_on(*known.asked, *known.answer, {"grant"}) ||
       object_field(*known.asked, "request") != object_field(*known.answer, "request"))) {
    return fault("it cites the approval {}, whose answer is to another request than was asked about", id);
  }
  const Record& latest = known.answer ? *known.answer : *known.asked;
  // A denial may come before all of the request is known, or long after the approval, and lets nothing through.
  const std::string_view differs = !is_allow             ? (agree_on(latest, decision, {"grant"}) ? "" : "grant")
                                   : is_standing(latest) ? difference_from_rules(latest, decision)
                                                         : difference(latest, decision);
  if (!differs.empty()) return fault("it cites the approval {}, which is for another {}", id, differs);
  if (is_allow && !is_standing(latest) && !is_for_tunnel(latest)) {
    if (!known.spent_by.empty()) return fault("it cites the approval {}, which {} had used up", id, known.spent_by);
    known.spent_by = fmt::format("decision {}", text_field(decision, "id"));
  }
  return known;
}

bool is_stop_of(const Record& denial, const Record& allow, const Record* close) {
  if (text_field(denial, "type") != "decision" || text_field(denial, "verdict") == "allow" ||
      text_field(allow, "verdict") != "allow" || number_field(denial, "seq") <= number_field(allow, "seq")) {
    return false;
  }
  // A request inside a tunnel names the tunnel too, but is a matter of its own.
  if (text_field(object_field(denial, "facts"), "tunnel") == text_field(allow, "id")) {
    return text_field(denial, "method").empty() || text_field(denial, "method") == "CONNECT";
  }
  // A transfer that is cut has its allow's record once more, with the reason that its close then gives.
  return close != nullptr && text_field(denial, "reason") == text_field(*close, "end") &&
         agree_on(denial, allow, {"decided_at", "grant", "client", "via", "method", "host", "port", "path"});
}

}  // namespace hallpass::audit

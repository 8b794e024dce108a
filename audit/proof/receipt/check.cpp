#include <algorithm>
#include <boost/json/serialize.hpp>
#include <map>
#include <set>

#include "audit/proof/receipt/entries.hpp"
#include "audit/proof/receipt/ties.hpp"
#include "audit/proof/redecide.hpp"
#include "audit/proof/verify.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

namespace json = boost::json;
using Record = json::object;

/// The records that are known to belong in the receipt.
using Accounted = std::set<const Record*>;

std::uint64_t seq_of(const ProvenRecord& record) { return number_field(*record, "seq").value_or(0); }

/// Goes through the records of one log in its order, and finds for each decision what belongs to it.
class Examiner {
 public:
  explicit Examiner(Proven& proven) : proven_(proven) {}

  Result<void> examine(const ProvenLog& log) {
    for (const ProvenRecord& record : log.records) {
      if (!by_seq_.emplace(seq_of(record), record).second) return fault("it holds record {} twice", seq_of(record));
    }
    for (const auto& [seq, record] : by_seq_) {
      const std::string_view type = text_field(*record, "type");
      if (type == "approval") approvals_.note(record);
      if (type == "close") add_close(record);
      if (type != "decision") continue;
      if (const auto added = add_decision(record); !added) {
        return fault("decision {} is signed, but {}", text_field(*record, "id"), added.error());
      }
    }
    return {};
  }

 private:
  void add_close(const ProvenRecord& close) {
    const auto opened = open_.extract(text_field(*close, "decision"));
    if (opened) proven_.requests[opened.mapped()].close = close;
  }

  Result<void> add_decision(const ProvenRecord& decision) {
    ProvenRequest request{.decision = decision};
    for (const json::value& value : array_field(*decision, "basis")) {
      json::error_code error;
      const auto found = by_seq_.find(value.to_number<std::uint64_t>(error));
      if (error || found == by_seq_.end() || found->first >= seq_of(decision)) {
        return fault("it lacks record {}, on which the decision relies", json::serialize(value));
      }
      request.basis.push_back(found->second);
    }
    if (auto decided = decide(request); !decided) return decided;
    const auto approval = approvals_.redeem(*decision);
    if (!approval) return std::unexpected(approval.error());
    request.asked = approval->asked;
    request.answer = approval->answer;
    if (text_field(*decision, "verdict") == "allow") open_[text_field(*decision, "id")] = proven_.requests.size();
    proven_.requests.push_back(std::move(request));
    return {};
  }

  Result<void> decide(const ProvenRequest& request) {
    if (!is_decidable(*request.decision)) {
      proven_.decided_again = false;
      return {};
    }
    Grounds grounds;
    for (const ProvenRecord& record : request.basis) {
      std::shared_ptr<const Ground>& known = grounds_[record.get()];
      if (!known) {
        auto ground = parse_ground(*record);
        if (!ground) return fault("a record behind it cannot be read: {}", ground.error());
        known = std::make_shared<const Ground>(std::move(*ground));
      }
      grounds.push_back(known);
    }
    const auto outcome = decide_again(*request.decision, grounds);
    if (!outcome) return std::unexpected(outcome.error());
    const std::optional<Reason>& reason = *outcome;
    const std::string_view recorded = text_field(*request.decision, "reason");
    if (!reason) proven_.decided_again = false;
    if (!reason || name(*reason) == recorded) return {};
    return fault("it says {}, where its own policy and grants give {}", recorded, name(*reason));
  }

  Proven& proven_;
  std::map<std::uint64_t, ProvenRecord> by_seq_;
  std::map<const Record*, std::shared_ptr<const Ground>> grounds_;
  std::map<std::string_view, std::size_t> open_;
  ApprovalLedger approvals_;
};

void account_for(const ProvenRequest& request, Accounted& accounted) {
  accounted.insert({request.decision.get(), request.asked.get(), request.answer.get(), request.close.get()});
  for (const ProvenRecord& record : request.basis) accounted.insert(record.get());
}

/// Leaves the first entry as the only request. The other decisions must be what stopped it.
Result<Accounted> settle_decision(Proven& proven) {
  const ProvenRecord first = proven.logs.front().records.front();
  ProvenRequest request = *std::ranges::find(proven.requests, first, &ProvenRequest::decision);
  Accounted accounted;
  account_for(request, accounted);
  for (const ProvenRequest& other : proven.requests) {
    if (!is_stop_of(*other.decision, *first, request.close.get())) continue;
    request.stops.push_back(other.decision);
    account_for(other, accounted);
  }
  proven.requests = {std::move(request)};
  return accounted;
}

/// The grants of the task, and all that descend from them.
std::set<std::string_view> family_of(const Proven& proven) {
  std::multimap<std::string_view, std::string_view> children;
  std::vector<std::string_view> reached;
  for (const ProvenLog& log : proven.logs) {
    for (const ProvenRecord& record : log.records) {
      if (text_field(*record, "type") != "grant") continue;
      children.emplace(text_field(*record, "parent"), text_field(*record, "grant"));
      if (text_field(*record, "task") == proven.task) reached.push_back(text_field(*record, "grant"));
    }
  }
  std::set<std::string_view> family;
  while (!reached.empty()) {
    const std::string_view grant = reached.back();
    reached.pop_back();
    if (grant.empty() || !family.insert(grant).second) continue;
    for (auto [child, end] = children.equal_range(grant); child != end; ++child) reached.push_back(child->second);
  }
  return family;
}

Result<Accounted> settle_task(Proven& proven) {
  const auto family = family_of(proven);
  if (family.empty()) return fault("it holds no grant of the task {}", proven.task);
  Accounted accounted;
  std::set<std::string_view> ids;
  for (const ProvenRequest& request : proven.requests) {
    const std::string_view id = text_field(*request.decision, "id");
    if (!ids.insert(id).second) return fault("it holds decision {} twice", id);
    if (!family.contains(text_field(*request.decision, "grant"))) return fault("decision {} is of another task", id);
    account_for(request, accounted);
  }
  for (const ProvenLog& log : proven.logs) {
    for (const ProvenRecord& record : log.records) {
      const std::string_view type = text_field(*record, "type");
      const bool completes = log.is_whole() && (type == "server" || type == "policy");
      if (completes || family.contains(text_field(*record, "grant"))) accounted.insert(record.get());
    }
  }
  std::ranges::stable_sort(proven.requests, {},
                           [](const ProvenRequest& request) { return text_field(*request.decision, "time"); });
  return accounted;
}

Result<std::vector<const Record*>> parts_of(const Record& receipt, bool is_of_task) {
  std::vector<const Record*> parts{&receipt};
  for (const json::value& part : array_field(receipt, "more_logs")) {
    if (!part.is_object() || !is_of_task) return fault("its more_logs are not those of a task");
    parts.push_back(&part.get_object());
  }
  std::size_t count = 0;
  for (const Record* part : parts) count += array_field(*part, "entries").size();
  if (count > most_receipt_entries) return fault("it has over {} entries", most_receipt_entries);
  return parts;
}

}  // namespace

Result<Proven> verify_receipt(std::string_view text, std::span<const VerifierKey> keys) {
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  const auto receipt = parse_record(text);
  if (!receipt) return std::unexpected(receipt.error());
  // Version 1 has only a decision and its basis, and is held to the same checks.
  const std::uint64_t version = number_field(*receipt, "v").value_or(0);
  if (version != 1 && version != 2) return fault("it is not a receipt of version 1 or 2");
  Proven proven{.task = std::string(text_field(*receipt, "task"))};
  const auto parts = parts_of(*receipt, !proven.task.empty());
  if (!parts) return std::unexpected(parts.error());
  for (const Record* part : *parts) {
    auto log = open_entries(*part, keys);
    if (!log) return std::unexpected(log.error());
    if (proven.task.empty() && (log->records.empty() || text_field(*log->records.front(), "type") != "decision")) {
      return fault("its first entry is not a decision");
    }
    if (const auto sound = Examiner(proven).examine(*log); !sound) return std::unexpected(sound.error());
    proven.logs.push_back(std::move(*log));
  }

  const auto accounted = proven.task.empty() ? settle_decision(proven) : settle_task(proven);
  if (!accounted) return std::unexpected(accounted.error());
  for (const ProvenLog& log : proven.logs) {
    for (const ProvenRecord& record : log.records) {
      if (accounted->contains(record.get())) continue;
      return fault("it holds record {}, which does not belong to the {}", seq_of(record),
                   proven.task.empty() ? "decision" : "task");
    }
  }
  return proven;
}

}  // namespace hallpass::audit

#include "audit/proof/receipt.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <charconv>
#include <map>
#include <thread>

#include "audit/proof/redecide.hpp"
#include "audit/read/archive.hpp"
#include "audit/record/json_record.hpp"
#include "audit/record/records.hpp"

namespace hallpass::audit {
namespace {

namespace json = boost::json;

constexpr std::size_t time_digits = 12;
/// The longest chain of delegation needs 11.
constexpr std::size_t most_entries = 32;
constexpr Duration poll_interval = std::chrono::milliseconds(50);

struct Entry {
  std::uint64_t seq;
  std::string line;
};

/// A record is never older than its id, and mostly follows it within seconds, so the search starts at the id's time.
Result<Entry> find_decision(const std::filesystem::path& directory, std::string_view id, Instant time) {
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  reader->seek(time);
  const std::string field = fmt::format(R"(,"id":"{}")", id);
  while (const auto line = reader->next()) {
    const auto head = parse_head(*line);
    if (head && head->type == "decision" && head->rest.starts_with(field)) return Entry{head->seq, std::string(*line)};
  }
  if (!reader->error().empty()) return std::unexpected(reader->error());
  const bool is_pruned = !reader->segments().empty() && reader->segments().front().first > 0;
  return std::unexpected(fmt::format("the log has no decision {}{}", id, is_pruned ? "; it may have been pruned" : ""));
}

/// A client is given the id of a record that counts denials before that record is written.
Result<Entry> await_decision(const std::filesystem::path& directory, std::string_view id, Duration patience) {
  const auto time = decision_time(id);
  if (!time) return std::unexpected(time.error());
  for (;; std::this_thread::sleep_for(poll_interval)) {
    auto decision = find_decision(directory, id, *time);
    const Duration age = std::chrono::floor<Duration>(std::chrono::system_clock::now()) - *time;
    if (decision || age < Duration() || age >= patience) return decision;
  }
}

Result<Checkpoint> await_checkpoint(const std::filesystem::path& directory, std::uint64_t seq, Duration patience) {
  for (;; patience -= poll_interval, std::this_thread::sleep_for(poll_interval)) {
    auto checkpoint = Checkpoint::read(directory / "checkpoint");
    if (!checkpoint || checkpoint->head.size > seq) return checkpoint;
    if (patience <= Duration()) {
      return std::unexpected("no checkpoint covers the decision yet; a server that is not running signs it at start");
    }
  }
}

Result<json::object> prove_entry(const Subtrees& subtrees, const TreeHead& head, std::uint64_t seq,
                                 std::string_view line) {
  const auto proof = prove_inclusion(subtrees, seq, head.size);
  if (!proof) return std::unexpected(proof.error());
  if (!verify_inclusion(leaf_hash(line), seq, *proof, head)) {
    return std::unexpected(fmt::format("record {} does not match the checkpoint; run `hallpass audit verify`", seq));
  }
  json::array texts;
  for (const Hash& hash : *proof) texts.emplace_back(to_base64(hash));
  return json::object{{"index", seq}, {"record", line}, {"proof", std::move(texts)}};
}

Result<json::object> check_entry(const json::value& value, const TreeHead& head) {
  const json::object* entry = value.if_object();
  const auto index = entry != nullptr ? number_field(*entry, "index") : std::nullopt;
  if (!index) return std::unexpected("an entry has no index");
  Proof proof;
  for (const json::value& text : array_field(*entry, "proof")) {
    const auto hash = text.is_string() ? hash_from_base64(text.get_string()) : std::nullopt;
    if (!hash) return std::unexpected(fmt::format("the proof of record {} is malformed", *index));
    proof.push_back(*hash);
  }
  const std::string_view line = text_field(*entry, "record");
  if (!verify_inclusion(leaf_hash(line), *index, proof, head)) {
    return std::unexpected(fmt::format("record {} is not in the signed log: it or its proof was changed", *index));
  }
  auto record = parse_record(line);
  if (!record || number_field(*record, "v") != 1U || number_field(*record, "seq") != index) {
    return std::unexpected(fmt::format("entry {} is not a version 1 record of that number", *index));
  }
  return record;
}

/// Orders the records behind the decision as its `basis` does, which must name each of them and no other.
Result<std::vector<json::object>> arrange_basis(const json::object& decision, std::vector<json::object> records) {
  std::vector<json::object> basis;
  for (const json::value& seq : array_field(decision, "basis")) {
    const auto found =
        std::ranges::find_if(records, [&](const json::object& record) { return record.at("seq") == seq; });
    if (found == records.end() || number_field(*found, "seq") >= number_field(decision, "seq")) {
      return std::unexpected(fmt::format("it lacks record {}, on which the decision relies", json::serialize(seq)));
    }
    basis.push_back(std::move(*found));
    records.erase(found);
  }
  if (!records.empty()) return std::unexpected("it holds a record on which the decision does not rely");
  return basis;
}

/// Returns whether there was anything to decide.
Result<bool> check_decision(const Proven& proven) {
  if (!is_decidable(proven.decision)) return false;
  Grounds grounds;
  for (const json::object& record : proven.basis) {
    auto ground = parse_ground(record);
    if (!ground) return std::unexpected("a record behind the decision cannot be read: " + ground.error());
    grounds.push_back(std::make_shared<const Ground>(std::move(*ground)));
  }
  const auto outcome = decide_again(proven.decision, grounds);
  if (!outcome) return std::unexpected("the decision is signed, but " + outcome.error());
  const std::optional<Reason>& reason = *outcome;
  const std::string_view recorded = text_field(proven.decision, "reason");
  if (!reason || name(*reason) == recorded) return reason.has_value();
  return std::unexpected(
      fmt::format("the decision is signed as {}, but its own policy and grants give {}", recorded, name(*reason)));
}

}  // namespace

Result<std::string> prove(const std::filesystem::path& directory, std::string_view decision_id, Duration patience) {
  auto archive = Archive::open(directory);
  if (!archive) return std::unexpected(archive.error());
  const Result<HashStore>& hashes = archive->hashes();
  if (!hashes) return std::unexpected(hashes.error() + "; the server makes the file again when it starts");
  const auto decision = await_decision(directory, decision_id, patience);
  if (!decision) return std::unexpected(decision.error());
  const auto checkpoint = await_checkpoint(directory, decision->seq, patience);
  if (!checkpoint) return std::unexpected(checkpoint.error());
  return make_receipt(*checkpoint, hashes->subtrees(), decision->seq, decision->line,
                      [&](std::uint64_t seq) { return archive->line(seq); });
}

Result<Instant> decision_time(std::string_view id) {
  if (id.size() != DecisionId().characters.size() || id.find_first_not_of("0123456789abcdef") != id.npos) {
    return std::unexpected("a decision's id is 28 hex digits, as in its record or the Hallpass-Decision header");
  }
  std::int64_t milliseconds = 0;
  std::from_chars(id.begin(), id.begin() + time_digits, milliseconds, 16);
  return Instant(Duration(milliseconds));
}

Result<std::string> make_receipt(const Checkpoint& checkpoint, const Subtrees& subtrees, std::uint64_t seq,
                                 std::string_view decision, const LineSource& line_of) {
  std::vector<std::uint64_t> order = basis_of(decision);
  std::map<std::uint64_t, std::string> lines;
  for (const std::uint64_t ground : order) lines[ground];
  for (auto& [ground, text] : lines) {
    auto line = line_of(ground);
    if (!line) return std::unexpected(line.error());
    text = std::move(*line);
  }
  lines[seq] = decision;
  order.insert(order.begin(), seq);

  json::array entries;
  for (const std::uint64_t index : order) {
    auto entry = prove_entry(subtrees, checkpoint.head, index, lines[index]);
    if (!entry) return std::unexpected(entry.error());
    entries.emplace_back(std::move(*entry));
  }
  return json::serialize(json::object{{"v", 1}, {"checkpoint", checkpoint.note}, {"entries", std::move(entries)}});
}

Result<Proven> verify_receipt(std::string_view text, const VerifierKey& key) {
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  const auto receipt = parse_record(text);
  if (!receipt) return std::unexpected(receipt.error());
  if (number_field(*receipt, "v") != 1U) return std::unexpected("it is not a receipt of version 1");
  auto checkpoint = Checkpoint::parse(std::string(text_field(*receipt, "checkpoint")));
  const auto checked = checkpoint ? checkpoint->check(key) : std::unexpected(checkpoint.error());
  if (!checked) {
    const bool same_log = checkpoint && checkpoint->origin == key.name;
    return std::unexpected(fmt::format("its checkpoint does not verify: {}{}", checked.error(),
                                       same_log ? "; if the log's key has been rotated, give the one that was in use "
                                                  "when the receipt was made"
                                                : ""));
  }

  const json::array& entries = array_field(*receipt, "entries");
  if (entries.size() > most_entries) return std::unexpected(fmt::format("it has over {} entries", most_entries));
  std::vector<json::object> records;
  for (const json::value& entry : entries) {
    auto record = check_entry(entry, checkpoint->head);
    if (!record) return std::unexpected(record.error());
    records.push_back(std::move(*record));
  }
  if (records.empty() || text_field(records.front(), "type") != "decision") {
    return std::unexpected("its first entry is not a decision");
  }
  json::object decision = std::move(records.front());
  records.erase(records.begin());
  auto basis = arrange_basis(decision, std::move(records));
  if (!basis) return std::unexpected(basis.error());
  Proven proven{std::move(*checkpoint), std::move(decision), std::move(*basis)};
  const auto decided = check_decision(proven);
  if (!decided) return std::unexpected(decided.error());
  proven.decided_again = *decided;
  return proven;
}

}  // namespace hallpass::audit

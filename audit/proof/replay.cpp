#include "audit/proof/replay.hpp"

#include <fmt/core.h>

#include <unordered_map>

#include "audit/proof/receipt/ties.hpp"
#include "audit/proof/redecide.hpp"
#include "audit/proof/reissue.hpp"
#include "audit/read/archive.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

using Record = boost::json::object;

/// The policy and grant records that were seen or used lately. Others are fetched from the log again.
class GroundCache {
 public:
  explicit GroundCache(Archive& archive) : archive_(archive) {}

  void remember(std::uint64_t seq, std::string_view line) {
    insert(seq, {std::string(line), line.size(), nullptr, nullptr});
  }

  Result<Grounds> grounds_of(std::uint64_t decision, std::string_view line) {
    Grounds grounds;
    for (const std::uint64_t seq : basis_of(line)) {
      if (seq >= decision) return std::unexpected("its basis holds a later record");
      auto ground = find(seq);
      if (!ground) return std::unexpected(ground.error());
      grounds.push_back(std::move(*ground));
    }
    return grounds;
  }

  /// For each grant among the grounds that `grounds_of` has just given for `line`.
  std::vector<std::shared_ptr<const Reissued>> reissue(const Reissuer& reissuer, std::string_view line,
                                                       const Grounds& grounds) {
    std::vector<std::shared_ptr<const Reissued>> chain;
    auto ground = grounds.begin();
    for (const std::uint64_t seq : basis_of(line)) {
      const Grant* grant = std::get_if<Grant>((ground++)->get());
      if (grant == nullptr) continue;
      const auto entry = young_.find(seq);
      std::shared_ptr<const Reissued> uncached;
      auto& reissued = entry == young_.end() ? uncached : entry->second.reissued;
      if (!reissued) reissued = std::make_shared<const Reissued>(reissuer.reissue(seq, *grant));
      chain.push_back(reissued);
    }
    return chain;
  }

 private:
  static constexpr std::size_t generation_size = std::size_t{16} << 20;

  struct Entry {
    std::string line;  ///< Until it is first needed.
    std::size_t size;
    std::shared_ptr<const Ground> ground;
    std::shared_ptr<const Reissued> reissued;
  };

  Entry& insert(std::uint64_t seq, Entry entry) {
    if (young_size_ > generation_size) {
      old_ = std::exchange(young_, {});
      young_size_ = 0;
    }
    young_size_ += entry.size;
    return young_[seq] = std::move(entry);
  }

  Result<std::shared_ptr<const Ground>> find(std::uint64_t seq) {
    if (!young_.contains(seq)) {
      if (auto aged = old_.extract(seq)) {
        insert(seq, std::move(aged.mapped()));
      } else if (const auto line = archive_.line(seq)) {
        remember(seq, *line);
      } else {
        return std::unexpected(line.error());
      }
    }
    Entry& entry = young_[seq];
    if (entry.ground) return entry.ground;
    const auto record = parse_record(entry.line);
    auto ground = record ? parse_ground(*record) : std::unexpected(record.error());
    if (!ground) return std::unexpected(fmt::format("record {} cannot be read: {}", seq, ground.error()));
    entry.line = std::string();
    return entry.ground = std::make_shared<const Ground>(std::move(*ground));
  }

  Archive& archive_;
  std::unordered_map<std::uint64_t, Entry> young_;
  std::unordered_map<std::uint64_t, Entry> old_;
  std::size_t young_size_ = 0;
};

void add_difference(Replayed& result, const Record& decision, std::string_view replayed, const std::string& detail) {
  ++result.differing;
  const auto text = [&](std::string_view key) { return std::string(text_field(decision, key)); };
  const Replayed::Group group{text("task"), text("host"), text("reason"), std::string(replayed)};
  if (result.differences.size() >= Replayed::most_groups && !result.differences.contains(group)) {
    ++result.unlisted;
    return;
  }
  const auto entry = result.differences.try_emplace(group, Replayed::Tally{0, text("id"), detail}).first;
  entry->second.requests += number_field(decision, "count").value_or(1);
}

void tally(Replayed& result, const Record& decision, const Result<std::optional<Reason>>& outcome, bool by_other_rules,
           const std::string& detail = {}) {
  if (!outcome) {
    ++result.replayed;
    add_difference(result, decision, "unfounded", outcome.error());
  } else if (const std::optional<Reason>& reason = *outcome) {
    ++result.replayed;
    if (name(*reason) != text_field(decision, "reason")) add_difference(result, decision, name(*reason), detail);
  } else {
    ++(by_other_rules ? result.unjudged : result.skipped);
  }
}

void tally_under(Replayed& result, const Record& decision, const Grounds& grounds, const Policy* against,
                 const std::vector<std::shared_ptr<const Reissued>>& reissued) {
  std::vector<const Grant*> chain;
  std::string fault;
  bool assumed = false;
  for (const auto& version : reissued) {
    chain.push_back(&version->grant);
    if (!version->fault.empty()) fault = version->fault;
    assumed = assumed || version->assumed;
  }
  if (assumed) ++result.assumed;
  tally(result, decision, decide_again(decision, grounds, against, chain), true, fault);
}

}  // namespace

Result<Replayed> replay(const std::filesystem::path& directory, const Policy* against, const Catalog* catalog) {
  auto archive = Archive::open(directory);
  if (!archive) return std::unexpected(archive.error());
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  const auto damaged = [&] {
    return std::unexpected(fmt::format("{} holds a line that is not a record", reader->segment().path.native()));
  };
  GroundCache cache(*archive);
  std::optional<Reissuer> reissuer;
  if (catalog != nullptr) reissuer.emplace(*catalog);
  Replayed result;
  ApprovalLedger approvals(archive->first() > 0);
  while (const auto line = reader->next()) {
    const auto head = parse_head(*line);
    if (!head) return damaged();
    if (head->type == "policy" || head->type == "grant") cache.remember(head->seq, *line);
    if (head->type == "grant" && reissuer) reissuer->follow(head->seq, parse_record(*line).value_or(Record()));
    if (head->type == "approval") approvals.note(std::make_shared<Record>(parse_record(*line).value_or(Record())));
    if (head->type != "decision") continue;
    const auto decision = parse_record(*line);
    if (!decision) return damaged();
    if (!is_decidable(*decision)) {
      ++result.skipped;
      continue;
    }
    const auto approval = approvals.redeem(*decision);
    const auto grounds = approval ? cache.grounds_of(head->seq, *line) : std::unexpected(approval.error());
    if (grounds && reissuer) {
      tally_under(result, *decision, *grounds, against, cache.reissue(*reissuer, *line, *grounds));
    } else {
      tally(result, *decision, grounds ? decide_again(*decision, *grounds, against) : std::unexpected(grounds.error()),
            against != nullptr);
    }
  }
  if (!reader->error().empty()) return std::unexpected(reader->error());
  return result;
}

}  // namespace hallpass::audit

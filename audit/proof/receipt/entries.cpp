#include "audit/proof/receipt/entries.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "audit/proof/verify.hpp"
#include "audit/record/json_record.hpp"

namespace hallpass::audit {
namespace {

namespace json = boost::json;

struct Leaf {
  std::uint64_t index;
  Hash hash;
};

/// The hash of `size` leaves from `first`, made of `leaves`, which ascend, and of what `other` gives for each largest
/// full subtree that has none of them. Those are asked for from left to right, and are the shared proof.
Result<Hash> hash_around(std::uint64_t first, std::uint64_t size, std::span<const Leaf> leaves, const Subtrees& other) {
  if (leaves.empty() && std::has_single_bit(size)) {
    return other(static_cast<unsigned>(std::countr_zero(size)), first / size);
  }
  if (size == 1) return leaves.front().hash;
  const std::uint64_t half = std::bit_floor(size - 1);
  const auto on_left =
      static_cast<std::size_t>(std::ranges::lower_bound(leaves, first + half, {}, &Leaf::index) - leaves.begin());
  auto left = hash_around(first, half, leaves.first(on_left), other);
  if (!left) return left;
  auto right = hash_around(first + half, size - half, leaves.subspan(on_left), other);
  if (!right) return right;
  return node_hash(*left, *right);
}

Result<bool> lead_to(const TreeHead& head, std::vector<Leaf> leaves, const Subtrees& other) {
  std::ranges::sort(leaves, {}, &Leaf::index);
  // Of two leaves in one place, only one would be hashed.
  if (leaves.empty() || leaves.back().index >= head.size ||
      std::ranges::adjacent_find(leaves, {}, &Leaf::index) != leaves.end()) {
    return false;
  }
  const auto root = hash_around(0, head.size, leaves, other);
  if (!root) return std::unexpected(root.error());
  return *root == head.root;
}

json::array proof_to_json(const Proof& proof) {
  json::array texts;
  for (const Hash& hash : proof) texts.emplace_back(to_base64(hash));
  return texts;
}

std::optional<Proof> proof_in(const json::object& holder) {
  Proof proof;
  for (const json::value& text : array_field(holder, "proof")) {
    const auto hash = text.is_string() ? hash_from_base64(text.get_string()) : std::nullopt;
    if (!hash) return std::nullopt;
    proof.push_back(*hash);
  }
  return proof;
}

Result<Proof> prove_together(const Subtrees& subtrees, const TreeHead& head, std::span<const Entry> entries) {
  std::vector<Leaf> leaves;
  for (const Entry& entry : entries) leaves.push_back({entry.seq, leaf_hash(entry.line)});
  Proof proof;
  const auto sound = lead_to(head, std::move(leaves), [&](unsigned level, std::uint64_t index) {
    auto hash = subtrees(level, index);
    if (hash) proof.push_back(*hash);
    return hash;
  });
  if (!sound) return std::unexpected(sound.error());
  if (!*sound) return fault("a record does not match the checkpoint; run `hallpass audit verify`");
  return proof;
}

bool verify_together(std::vector<Leaf> leaves, const std::optional<Proof>& proof, const TreeHead& head) {
  if (!proof) return false;
  std::size_t used = 0;
  const auto sound = lead_to(head, std::move(leaves), [&](unsigned, std::uint64_t) -> Result<Hash> {
    if (used == proof->size()) return std::unexpected("the proof is too short");
    return (*proof)[used++];
  });
  return sound.value_or(false) && used == proof->size();
}

Result<Checkpoint> open_checkpoint(std::string_view note, std::span<const VerifierKey> keys) {
  auto checkpoint = Checkpoint::parse(std::string(note));
  if (!checkpoint) return fault("its checkpoint does not verify: {}", checkpoint.error());
  std::string why = fmt::format("none of the keys is that of the log {}", checkpoint->origin);
  for (const VerifierKey& key : keys) {
    if (key.name != checkpoint->origin) continue;
    const auto checked = checkpoint->check(key);
    if (checked) return checkpoint;
    why =
        checked.error() + "; if the log's key has been rotated, give the one that was in use when the receipt was made";
  }
  return fault("its checkpoint does not verify: {}", why);
}

}  // namespace

Result<json::object> seal_entries(const Checkpoint& checkpoint, const Subtrees& subtrees,
                                  std::span<const Entry> entries) {
  const bool is_shared = entries.size() > most_single_proofs;
  json::array items;
  for (const auto& [seq, line] : entries) {
    json::object& item = items.emplace_back(json::object{{"index", seq}, {"record", line}}).get_object();
    if (is_shared) continue;
    const auto proof = prove_inclusion(subtrees, seq, checkpoint.head.size);
    if (!proof) return std::unexpected(proof.error());
    if (!verify_inclusion(leaf_hash(line), seq, *proof, checkpoint.head)) {
      return fault("record {} does not match the checkpoint; run `hallpass audit verify`", seq);
    }
    item["proof"] = proof_to_json(*proof);
  }
  json::object part;
  part["checkpoint"] = checkpoint.note;
  part["entries"] = std::move(items);
  if (is_shared) {
    const auto proof = prove_together(subtrees, checkpoint.head, entries);
    if (!proof) return std::unexpected(proof.error());
    part["proof"] = proof_to_json(*proof);
  }
  return part;
}

Result<ProvenLog> open_entries(const json::object& part, std::span<const VerifierKey> keys) {
  auto checkpoint = open_checkpoint(text_field(part, "checkpoint"), keys);
  if (!checkpoint) return std::unexpected(checkpoint.error());
  const TreeHead head = checkpoint->head;
  const json::array& entries = array_field(part, "entries");
  const bool is_shared = part.contains("proof");
  std::vector<Leaf> leaves;
  for (const json::value& value : entries) {
    const json::object* entry = value.if_object();
    const auto index = entry != nullptr ? number_field(*entry, "index") : std::nullopt;
    if (!index) return fault("an entry has no index");
    leaves.push_back({*index, leaf_hash(text_field(*entry, "record"))});
    if (is_shared) continue;
    const auto proof = proof_in(*entry);
    if (!proof) return fault("the proof of record {} is malformed", *index);
    if (!verify_inclusion(leaves.back().hash, *index, *proof, head)) {
      return fault("record {} is not in the signed log: it or its proof was changed", *index);
    }
  }
  if (is_shared && !verify_together(leaves, proof_in(part), head)) {
    return fault("its records are not those of the signed log: one of them or their proof was changed");
  }

  ProvenLog log{std::move(*checkpoint), {}};
  for (std::size_t i = 0; i < leaves.size(); ++i) {
    auto record = parse_record(text_field(entries[i].get_object(), "record"));
    if (!record || number_field(*record, "v") != 1U || number_field(*record, "seq") != leaves[i].index) {
      return fault("entry {} is not a version 1 record of that number", leaves[i].index);
    }
    log.records.push_back(std::make_shared<const json::object>(std::move(*record)));
  }
  return log;
}

}  // namespace hallpass::audit

#include "audit/fleet/shipment.hpp"

#include <fmt/core.h>

#include <iterator>

#include "audit/read/archive.hpp"

namespace hallpass::audit::fleet {
namespace {

constexpr std::size_t shipment_size = std::size_t{4} << 20;
constexpr std::size_t date_size = 10;

// A node that is cut off in mid-transaction must not keep its own row locked against its return.
constexpr const char* begin_delivery =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '3s'; "
    "SET LOCAL idle_in_transaction_session_timeout = '30s'; SET LOCAL tcp_keepalives_idle = 10; "
    "SET LOCAL tcp_keepalives_interval = 5; SET LOCAL tcp_keepalives_count = 3";

/// As the last column of a row in COPY's text format. A record has no control character.
void append_line(std::string& rows, std::string_view line) {
  for (std::size_t at = 0; (at = line.find('\\')) != std::string_view::npos; line.remove_prefix(at + 1)) {
    rows.append(line.substr(0, at + 1)) += '\\';
  }
  rows.append(line) += '\n';
}

Result<void> copy_rows(Connection& database, std::string_view table, const std::string& log, std::string_view rows) {
  if (rows.empty()) return {};
  std::string data;
  data.reserve(rows.size() + rows.size() / 4);
  for (std::size_t end = 0; (end = rows.find('\n')) != std::string_view::npos; rows.remove_prefix(end + 1)) {
    (data.append(log) += '\t').append(rows.substr(0, end + 1));
  }
  return database.copy_in(fmt::format("COPY hallpass_audit.{} FROM STDIN", table), data);
}

Result<void> pack_kept(Shipment& shipment, const Archive& archive, const Subtrees& noted) {
  return each_kept(archive.directory(), shipment.first, [&](const Head& head, std::string_view line) -> Result<void> {
    const auto proof = prove_inclusion(noted, head.seq, shipment.checkpoint.head.size);
    if (!proof) return std::unexpected(proof.error());
    shipment.kept += fmt::format("{}\t", head.seq);
    append_line(shipment.kept, line);
    return {};
  });
}

Result<void> pack_records(Shipment& shipment, const std::filesystem::path& directory, Frontier& frontier) {
  auto reader = Reader::open(directory);
  if (!reader) return std::unexpected(reader.error());
  reader->seek(frontier.size());
  while (frontier.size() < shipment.checkpoint.head.size && shipment.records.size() < shipment_size) {
    const std::string_view line = reader->next().value_or("");
    if (!reader->error().empty()) return std::unexpected(reader->error());
    const auto head = parse_head(line);
    if (!head || head->seq != frontier.size()) {
      return std::unexpected(fmt::format("record {} is missing or damaged", frontier.size()));
    }
    if (shipment.day.empty()) shipment.day = head->time.substr(0, date_size);
    if (!head->time.starts_with(shipment.day)) break;
    const Hash leaf = leaf_hash(line);
    frontier.push(leaf, [&](unsigned level, const Hash& node) {
      if (level >= HashStore::block_level) shipment.subtrees[{head->seq + 1, level}] = node;
    });
    fmt::format_to(std::back_inserter(shipment.records), "{}\t{}\t{}\t", head->seq, head->time, mark_of(leaf));
    append_line(shipment.records, line);
  }
  return {};
}

}  // namespace

std::unexpected<std::string> forked(const std::filesystem::path& directory) {
  return std::unexpected(
      fmt::format("the database has other records under this log's origin, so {} was copied or restored; stop the "
                  "server and move it aside, as evidence, to begin a new log",
                  directory.native()));
}

Result<Shipment> pack(const std::filesystem::path& directory, const Seal& seal, const Position& from) {
  auto checkpoint = Checkpoint::parse(seal.checkpoint);
  if (!checkpoint) return std::unexpected(checkpoint.error());
  const auto archive = Archive::open(directory);
  if (!archive) return std::unexpected(archive.error());
  if (!archive->hashes()) return std::unexpected(archive->hashes().error());
  Shipment shipment{.from = from,
                    .first = std::max(from.shipped, archive->first()),
                    .checkpoint = std::move(*checkpoint),
                    .key = seal.key};
  const TreeHead& head = shipment.checkpoint.head;
  const Subtrees stored = archive->hashes()->subtrees();
  const Subtrees noted = noting(stored, shipment.subtrees);

  const bool follows_gap = shipment.first > from.shipped;
  auto frontier = Frontier::of(follows_gap ? noted : stored, shipment.first);
  if (!frontier) return std::unexpected(frontier.error());
  if (!follows_gap && from.shipped > 0 && to_base64(frontier->root()) != from.root) return forked(directory);
  Result<void> packed = follows_gap ? pack_kept(shipment, *archive, noted) : Result<void>();
  if (packed) packed = pack_records(shipment, directory, *frontier);
  if (!packed) return std::unexpected(packed.error());

  // With the hashes from here to the checkpoint, every row can be proved even if the node never ships again.
  const TreeHead reached{frontier->size(), frontier->root()};
  const auto proof = prove_consistency(reached.size < head.size ? noted : stored, reached.size, head.size);
  if (!proof) return std::unexpected(proof.error());
  if (reached.size == shipment.first || !verify_consistency(reached, *proof, head)) {
    return std::unexpected(fmt::format(
        "the records from {} on are not those that were signed; run `hallpass audit verify`", shipment.first));
  }
  shipment.to = {reached.size, to_base64(reached.root)};
  return shipment;
}

Result<Position> ask_position(Connection& database, const std::string& origin) {
  const auto rows = database.query("SELECT shipped, root FROM hallpass_audit.reached($1)", {origin});
  if (!rows) return std::unexpected(rows.error());
  if (rows->empty()) return Position();
  return Position{rows->count(0, 0), std::string(rows->text(0, 1))};
}

Result<void> deliver(Connection& database, const std::string& node, const Shipment& shipment) {
  const auto add = [&]() -> Result<void> {
    const auto advanced =
        database.query("SELECT hallpass_audit.advance($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
                       {shipment.checkpoint.origin, node, std::to_string(shipment.from.shipped), shipment.from.root,
                        std::to_string(shipment.first), std::to_string(shipment.to.shipped), shipment.to.root,
                        shipment.day, shipment.checkpoint.note, shipment.key});
    if (!advanced) return std::unexpected(advanced.error());
    const std::string log(advanced->text(0, 0));
    Result<void> done = copy_rows(database, "records", log, shipment.records);
    if (done) done = copy_rows(database, "kept", log, shipment.kept);
    return done ? store_subtrees(database, log, shipment.subtrees) : done;
  };
  return database.transaction(add, begin_delivery);
}

}  // namespace hallpass::audit::fleet

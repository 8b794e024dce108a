#include "audit/fleet/shipper.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <optional>

#include "audit/fleet/shipment.hpp"
#include "audit/proof/hash_store.hpp"
#include "audit/read/reader.hpp"
#include "audit/record/json_record.hpp"
#include "base/diagnostics.hpp"
#include "base/quiet_thread.hpp"

namespace hallpass::audit::fleet {
namespace {

using Steady = std::chrono::steady_clock;

constexpr Duration usual_pause = std::chrono::milliseconds(100);
constexpr Duration longest_pause = std::chrono::seconds(2);
constexpr Duration patience = std::chrono::seconds(15);

}  // namespace

class Shipper::State {
 public:
  State(Log& log, std::filesystem::path directory, const Clock& clock, ShipperOptions options)
      : log_(log),
        directory_(std::move(directory)),
        clock_(clock),
        options_(std::move(options)),
        database_(options_.address, {.patience = patience, .stop = &give_up_, .application = "hallpass audit"}),
        shipped_(log.progress().written),
        thread_(quiet_thread("audit-ship", [this] { run(); })) {}

  void finish() {
    log_.flush();
    finishing_.raise();
    if (!finished_.wait(options_.last_flush)) give_up_.raise();
    thread_.join();
    if (const std::uint64_t left = backlog().records; left > 0) {
      spdlog::warn("{} audit records are not shipped; the next start ships them from {}", left, directory_.native());
    }
  }

  Backlog backlog() const {
    const std::uint64_t written = log_.progress().written;
    const std::uint64_t records = written - std::min(written, shipped_.load());
    const Instant now = clock_.now();
    return {records, records > 0 ? now - std::min(now, oldest_.load()) : Duration()};
  }

 private:
  void run() {
    Duration pause = usual_pause;
    for (bool is_last = false; !is_last && !give_up_.wait(Duration());) {
      is_last = finishing_.wait(pause);
      Result<bool> more = true;
      while (more.value_or(false)) {
        date_backlog();
        more = step();
      }
      if (more) {
        complaint_.settle("the audit log is being shipped again");
        pause = usual_pause;
      } else {
        complaint_.raise("the audit log is not being shipped: " + more.error());
        in_doubt_ = true;
        pause = std::min(2 * pause, longest_pause);
      }
    }
    finished_.raise();
  }

  /// Returns whether it has shipped anything.
  Result<bool> step() {
    const Seal seal = log_.seal();
    const auto checkpoint = Checkpoint::parse(seal.checkpoint);
    if (!checkpoint) return std::unexpected(checkpoint.error());
    if (in_doubt_ || Steady::now() - heard_at_ >= options_.recheck) {
      if (const auto found = find_position(*checkpoint); !found) return std::unexpected(found.error());
    }
    if (position_.shipped == checkpoint->head.size) return false;
    const auto shipment = pack(directory_, seal, position_);
    if (!shipment) return std::unexpected(shipment.error());
    if (shipment->first > position_.shipped && !record_gap(position_.shipped, shipment->first)) return true;
    if (const auto sent = deliver(database_, options_.node, *shipment); !sent) return std::unexpected(sent.error());
    move_to(shipment->to);
    return true;
  }

  Result<void> find_position(const Checkpoint& checkpoint) {
    if (auto ready = in_doubt_ ? set_up(database_) : Result<void>(); !ready) return ready;
    auto position = ask_position(database_, checkpoint.origin);
    if (!position) return std::unexpected(position.error());
    if (!is_own(*position, checkpoint.head)) {
      // What the database has is not this log's, so it must not let pruning go ahead.
      if (position_.shipped == 0) shipped_ = 0;
      return forked(directory_);
    }
    if (position->shipped < position_.shipped) {
      spdlog::warn("the database has lost audit records {} to {}; shipping them again", position->shipped,
                   position_.shipped - 1);
    }
    move_to(std::move(*position));
    return {};
  }

  /// Where the hashes have been pruned there is nothing to compare.
  bool is_own(const Position& position, const TreeHead& head) const {
    if (position.shipped == 0 || position == position_) return true;
    if (position.shipped > head.size) return false;
    const auto hashes = HashStore::open(directory_);
    const auto frontier = hashes ? Frontier::of(hashes->subtrees(), position.shipped) : std::unexpected(hashes.error());
    return !frontier || to_base64(frontier->root()) == position.root;
  }

  void move_to(Position position) {
    position_ = std::move(position);
    in_doubt_ = false;
    heard_at_ = Steady::now();
    shipped_ = position_.shipped;
    log_.set_shipped(position_.shipped);
  }

  /// Without the node's signed word, whoever can delete rows could pass that off as a gap. Returns whether the word
  /// was given before, so that the checkpoint at hand covers it.
  bool record_gap(std::uint64_t from, std::uint64_t below) {
    if (std::exchange(gap_, {from, below}) == std::pair(from, below)) return true;
    const std::string detail =
        fmt::format("records {} to {} are not in the fleet's database, and have been pruned here", from, below - 1);
    spdlog::warn("audit {}", detail);
    log_.enter(make_record("server", {{"event", "not_shipped"}, {"from", from}, {"below", below}, {"detail", detail}}));
    log_.flush();
    return false;
  }

  void date_backlog() {
    const std::uint64_t seq = shipped_;
    if (dated_ == seq) return;
    if (seq >= log_.progress().written) {
      oldest_ = never;
      return;
    }
    auto reader = Reader::open(directory_);
    if (!reader) return;
    reader->seek(seq);
    const Instant time = time_of(reader->next().value_or(""));
    if (time == never) return;
    oldest_ = time;
    dated_ = seq;
  }

  Log& log_;
  const std::filesystem::path directory_;
  const Clock& clock_;
  const ShipperOptions options_;
  Signal finishing_;
  Signal finished_;
  Signal give_up_;
  Connection database_;

  Position position_;
  bool in_doubt_ = true;
  Steady::time_point heard_at_;
  std::pair<std::uint64_t, std::uint64_t> gap_;
  std::optional<std::uint64_t> dated_;  ///< The record whose time is in `oldest_`.
  Complaint complaint_;

  std::atomic<std::uint64_t> shipped_;
  std::atomic<Instant> oldest_{never};
  std::thread thread_;
};

Shipper::Shipper(Log& log, std::filesystem::path directory, const Clock& clock, ShipperOptions options)
    : state_(std::make_unique<State>(log, std::move(directory), clock, std::move(options))) {}

Shipper::~Shipper() { state_->finish(); }

Backlog Shipper::backlog() const { return state_->backlog(); }

}  // namespace hallpass::audit::fleet

#include "audit/read/reader.hpp"
#include "base/system_clock.hpp"
#include "base/text/json_fields.hpp"
#include "cli/commands/run/asking_report.hpp"
#include "cli/commands/run/attachment.hpp"
#include "cli/commands/run/lease.hpp"
#include "cli/commands/run/lockdown_report.hpp"
#include "grants/terms/json.hpp"

namespace hallpass::cli {
namespace {

class Attached final : public Lease {
 public:
  Attached(std::filesystem::path state_dir, const GrantSpec& spec, RunSockets sockets)
      : state_dir_(std::move(state_dir)), attachment_(state_dir_, std::move(sockets)) {
    terms_.log = state_dir_ / "audit";
    if (const auto end = audit::find_end(terms_.log)) terms_.first_record = end->next_seq;

    const boost::json::object grant = attachment_.begin(to_json(spec));
    note_deadline(grant);
    terms_.grant = text_of(grant, "id");
    terms_.task = text_of(grant, "task");
    terms_.proxy_url = text_of(grant, "proxy_url");
    terms_.outfit = control::outfit_of(grant);
    terms_.ca = text_of(grant, "ca");
    if (!array_field(grant, "ask").empty() || text_field(grant, "unlisted") == "ask" ||
        number_field(grant, "delegation_depth") > 0U) {
      asking_.emplace(state_dir_, "", terms_.grant, terms_.task);
    }
  }

  bool has_ended() override {
    if (attachment_.is_disowned()) return true;
    const AdminAnswer grant = call_admin(state_dir_, "GET", route());
    if (!grant) return SystemClock().now() >= deadline_;
    note_deadline(*grant);
    const auto state = parse_grant_state(text_of(*grant, "state"));
    return state && hallpass::has_ended(*state);
  }

  /// Closing the pipe would do, but this way the grant has ended before we do.
  Result<void> finish() override {
    asking_.reset();
    lockdown_.sum_up();
    attachment_.stop_renewing();
    if (attachment_.is_disowned()) return {};
    const AdminAnswer revoked = call_admin(state_dir_, "DELETE", route());
    if (revoked) return {};
    if (attachment_.is_held()) return std::unexpected(revoked.error().what());
    return std::unexpected("the server is down; it revokes the grant when it starts again");
  }

 private:
  void note_deadline(const boost::json::object& grant) {
    deadline_ = parse_instant(text_of(grant, "expires_at")).value_or(deadline_);
  }

  std::string route() const { return "/v1/grants/" + url_encode(terms_.grant); }

  std::filesystem::path state_dir_;
  const LockdownReport lockdown_{state_dir_};
  Attachment attachment_;
  std::optional<AskingReport> asking_;
  Instant deadline_ = never;  ///< As last heard, for while the server is down.
};

}  // namespace

std::unique_ptr<Lease> lease_attached(const std::filesystem::path& state_dir, const GrantSpec& spec,
                                      RunSockets sockets) {
  return std::make_unique<Attached>(state_dir, spec, std::move(sockets));
}

}  // namespace hallpass::cli

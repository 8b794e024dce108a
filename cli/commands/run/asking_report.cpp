#include "cli/commands/run/asking_report.hpp"

#include <fmt/core.h>

#include "audit/record/held_request.hpp"
#include "base/quiet_thread.hpp"
#include "base/text/json_fields.hpp"
#include "cli/admin_client.hpp"

namespace hallpass::cli {

AskingReport::AskingReport(const std::filesystem::path& state_dir, const std::string& run, std::string grant,
                           const std::string& task)
    : server_(run.empty() ? state_dir : state_dir / "runs" / run),
      grant_(std::move(grant)),
      route_("/v1/approvals?state=pending&limit=1000&task=" + url_encode(task)),
      how_to_answer_(fmt::format("hallpass approval watch{}{} --state-dir {}", run.empty() ? "" : " --run ", run,
                                 shell_word(state_dir))),
      thread_(quiet_thread("asking", [this] {
        constexpr Duration interval{250};
        while (!stop_.wait(interval)) look();
      })) {}

AskingReport::~AskingReport() {
  stop_.raise();
  thread_.join();
}

void AskingReport::look() {
  const AdminSocket socket(server_);
  const auto reply = http::fetch(socket.request("GET", route_), [this] { return stop_.wait(Duration::zero()); });
  if (!reply) return;
  const AdminAnswer page = answer_in(*reply);
  if (!page) return;
  std::set<std::string> pending;
  for (const boost::json::value& item : array_field(*page, "items")) {
    const boost::json::object* approval = item.if_object();
    if (approval == nullptr || !approval->contains("request") || text_field(*approval, "root_grant") != grant_)
      continue;
    if (told_.contains(*pending.emplace(text_field(*approval, "id")).first)) continue;
    fail(exit_done,
         fmt::format("waiting for approval: {}\nanswer in another terminal: {}",
                     printable(audit::request_in_brief(object_field(*approval, "request"))), how_to_answer_));
  }
  told_ = std::move(pending);
}

}  // namespace hallpass::cli

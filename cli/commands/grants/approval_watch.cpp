#include <fmt/core.h>
#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <set>
#include <thread>

#include "audit/record/held_request.hpp"
#include "base/signal.hpp"
#include "base/system.hpp"
#include "base/text/json_fields.hpp"
#include "base/text/lexical.hpp"
#include "cli/commands/grants/approval.hpp"

namespace hallpass::cli {
namespace {

constexpr Duration watch_interval{200};
/// A key that bounces or repeats must not answer the next question.
constexpr Duration pause_before_prompt{400};

/// The pending requests, as they change.
class Pending {
 public:
  explicit Pending(const Arguments& arguments) : arguments_(arguments), query_("&state=pending") {
    if (const auto task = arguments.get("--task")) query_ += "&task=" + url_encode(*task);
    items_ = fetch_list(arguments_, "/v1/approvals", query_);
  }

  /// False once the run that is watched has ended. A server is waited for.
  bool refresh() {
    try {
      items_ = fetch_list(arguments_, "/v1/approvals", query_);
      if (std::exchange(down_, false)) fail(exit_done, "the server is back");
    } catch (const Failure& failure) {
      if (arguments_.has("--run")) return false;
      if (!std::exchange(down_, true)) fail(exit_done, fmt::format("{}\nwaiting for the server", failure.what()));
      return true;
    }
    std::erase_if(shown_, [this](const std::string& id) { return !has(id); });
    return true;
  }

  bool has(std::string_view id) const {
    return std::ranges::any_of(items_, [id](const auto& item) { return text_field(item.as_object(), "id") == id; });
  }

  /// The oldest that this has not given before.
  std::optional<boost::json::object> next() {
    for (const boost::json::value& item : items_) {
      if (shown_.emplace(text_field(item.as_object(), "id")).second) return item.as_object();
    }
    return std::nullopt;
  }

 private:
  const Arguments& arguments_;
  std::string query_;
  boost::json::array items_;
  std::set<std::string> shown_;
  bool down_ = false;
};

void show_now(std::string_view text) {
  fmt::print("{}", text);
  if (std::fflush(stdout) != 0) throw Failure(exit_failed, system_fault("write to", "stdout").error());
}

/// Without a terminal nobody is known to have seen the question, so no input is taken for an answer.
void report_each(Pending& pending, bool as_json) {
  fail(exit_done, "watching; to answer: hallpass approval approve|reject ID");
  do {
    while (const auto approval = pending.next()) {
      show_now((as_json ? boost::json::serialize(*approval) : approval_details(*approval)) + '\n');
    }
    std::this_thread::sleep_for(watch_interval);
  } while (pending.refresh());
}

/// Puts one question at a time to a terminal.
class Dialogue {
 public:
  Dialogue(const Arguments& arguments, Pending& pending) : arguments_(arguments), pending_(pending) {}

  void run() {
    show_now("watching for requests; Ctrl-D ends\n");
    do {
      if (current_ && !pending_.has(text_field(*current_, "id"))) {
        show_now(fmt::format("\n{} is no longer pending\n", printable(text_field(*current_, "id"))));
        current_.reset();
        answer_is_owed_ = true;
      }
      if (current_) continue;
      current_ = pending_.next();
      if (!current_) continue;
      show_now('\n' + approval_details(*current_));
      std::this_thread::sleep_for(pause_before_prompt);
      prompt();
    } while (listen() && pending_.refresh());
  }

 private:
  /// Long arguments may have pushed the request off the screen, so it is named again.
  void prompt() const {
    const boost::json::object& approval = *current_;
    const bool is_held = approval.contains("request");
    const std::string what = is_held ? audit::request_in_brief(object_field(approval, "request")) : "these rules";
    const bool has_rules = !is_held || !array_field(approval, "rules").empty();
    ::tcflush(STDIN_FILENO, TCIFLUSH);
    show_now(fmt::format("{}: {}\napprove? y, n{} or s to skip: ", printable(text_field(approval, "task")),
                         printable(what), has_rules ? ", a duration such as 10m," : ""));
  }

  /// False at the end of the input.
  bool listen() {
    std::array<pollfd, 1> input{{{STDIN_FILENO, POLLIN, 0}}};
    if (poll_for(input, watch_interval) <= 0) return true;
    std::array<char, 4096> line;
    const ssize_t size = ::read(STDIN_FILENO, line.data(), line.size());
    if (size <= 0) return false;
    const std::string_view typed(line.data(), static_cast<std::size_t>(size));
    const bool was_owed = std::exchange(answer_is_owed_, false);
    if (!current_) {
      show_now("no request is being asked about\n");
    } else if (was_owed) {
      show_now("that may have been meant for the request before; answer again for this one\n");
      prompt();
    } else if (take(std::string(lexical::trimmed(typed.substr(0, typed.find_first_of("\r\n")))))) {
      current_.reset();
    } else {
      prompt();
    }
    return true;
  }

  /// False if the question is still open.
  bool take(const std::string& word) {
    if (word == "s" || word == "skip") return true;
    const bool yes = word == "y" || word == "Y" || word == "yes";
    const bool no = word == "n" || word == "N" || word == "no";
    if (!yes && !no && !parse_duration(word)) return false;
    const std::string id(text_field(*current_, "id"));
    const AdminAnswer answered =
        answer_approval(arguments_, id, no ? "reject" : "approve", yes || no ? std::nullopt : std::optional(word));
    if (answered) {
      show_now(fmt::format("{}{}\n", no ? "rejected" : "approved", yes || no ? "" : " for " + printable(word)));
      return true;
    }
    fail(exit_failed, answered.error().what());
    return !pending_.refresh() || !pending_.has(id);
  }

  const Arguments& arguments_;
  Pending& pending_;
  std::optional<boost::json::object> current_;
  /// A question has ended under its prompt, so the next line may be the answer to that one.
  bool answer_is_owed_ = false;
};

}  // namespace

int watch_approvals(const Arguments& arguments) {
  Pending pending(arguments);
  if (::isatty(STDIN_FILENO) == 1 && ::isatty(STDOUT_FILENO) == 1 && !arguments.has("--json")) {
    Dialogue(arguments, pending).run();
  } else {
    report_each(pending, arguments.has("--json"));
  }
  return exit_done;
}

}  // namespace hallpass::cli

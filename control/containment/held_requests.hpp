#pragma once

#include <atomic>
#include <map>
#include <set>
#include <string>

#include "control/containment/approvals.hpp"
#include "proxy/gate/asker.hpp"

namespace hallpass::control {

/// The requests that this server's workers hold, each tied to an approval until that is settled. Apart from `ask` and
/// `leave`, it belongs to the control thread.
class HeldRequests final : public Asker {
 public:
  HeldRequests(const GrantServices& services, GrantService& grants, Approvals& approvals);

  void configure(Duration timeout) { timeout_ = timeout; }
  Ticket ask(Question question, std::function<void(Outcome)> done) override;
  void leave(Ticket ticket, std::optional<Reason> decided) override;
  /// For a server that stops: refuses what is held, withdraws its questions, and asks no more.
  void close();

  std::size_t size() const { return waiting_.size(); }

 private:
  struct Waiting {
    Question question;
    std::function<void(Outcome)> done;
    std::string root;
    std::string approval;
  };

  void take(Ticket ticket, Waiting waiting);
  void let_go(Ticket ticket, std::optional<Reason> decided);
  void place(Ticket ticket);
  const Approval* to_join(const Waiting& waiting);
  std::vector<Ticket> waiting_for(const std::string& approval) const;
  void review_soon(Duration delay);
  void review();
  void follow(Ticket ticket);
  void use(const std::string& approval);
  void answer(Ticket ticket, Reason reason);

  const GrantServices& services_;
  GrantService& grants_;
  Approvals& approvals_;
  std::atomic<Ticket> next_ticket_ = 0;
  Duration timeout_{};
  bool closed_ = false;
  std::map<Ticket, Waiting> waiting_;
  std::set<std::string> settled_;  ///< The approvals that have been settled since the last review.
  std::set<std::string> in_use_;   ///< Those whose use is being stored.
  net::Alarm alarm_{services_.loop};
};

}  // namespace hallpass::control

#pragma once

#include <boost/json/object.hpp>
#include <map>
#include <string>

#include "audit/proof/receipt.hpp"

// What ties a decision to its approval, and to the denials that follow it.
namespace hallpass::audit {

/// The approvals of held requests in one log, which is given to it in order.
class ApprovalLedger {
 public:
  struct Known {
    ProvenRecord asked;
    ProvenRecord answer;   ///< The latest.
    std::string spent_by;  ///< The allow that used it up.
  };

  /// In a log that `is_pruned`, an approval without any record is taken on trust.
  explicit ApprovalLedger(bool is_pruned = false) : is_pruned_(is_pruned) {}

  void note(const ProvenRecord& approval);

  /// The records of the approval that a decision cites, if any. An error if they are about another request, or if an
  /// allow or a rejection lacks that answer, or if an earlier allow has used it up.
  Result<Known> redeem(const boost::json::object& decision);

 private:
  const bool is_pruned_;
  std::map<std::string, Known, std::less<>> known_;
};

/// Whether a decision is one that only an operator's answer brings about.
bool needs_answer(const boost::json::object& decision);

/// Whether an approval was given with `--for`, and so is of rules and not of one request.
bool is_standing(const boost::json::object& answer);

/// Whether `denial` ended what `allow` had begun. `close` is that of the allow, or null.
bool is_stop_of(const boost::json::object& denial, const boost::json::object& allow, const boost::json::object* close);

}  // namespace hallpass::audit

#include "tests/audit/fleet/fixture.hpp"
#include "tests/audit/held.hpp"

namespace hallpass::audit::fleet {
namespace {

using FleetReceipts = Holding<Fleet>;

TEST_F(FleetReceipts, AreThoseThatTheNodeWouldGive) {
  const Entered job = issue("job", {"a.example.com"});
  allowed(issue("other", {"a.example.com"}));
  approval(job, "requested");
  flood(9000, 1);
  approval(job, "approved");
  const std::string id = pass(job);
  flood(9000, 1);
  close(id);
  ship();
  const Proven proven = must(verify_receipt(must(prove(*database, id)).text, key));
  const ProvenRequest& request = proven.requests.at(0);
  EXPECT_TRUE(request.asked && request.answer && request.close);

  TaskReceipt shipped_copy({"job"});
  must(add_logs(*database, shipped_copy));
  TaskReceipt own({"job"});
  must(own.add(directory));
  EXPECT_EQ(must(std::move(shipped_copy).finish()), must(std::move(own).finish()));
}

}  // namespace
}  // namespace hallpass::audit::fleet

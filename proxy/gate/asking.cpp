#include "proxy/gate/gate.hpp"

namespace hallpass {

net::Task<bool> Gate::await_approval(net::Fiber& /*fiber*/, PermitHolder& /*holder*/, Attempt& attempt,
                                     const Ruling& /*ruling*/, const Examiner* /*request*/) {
  attempt.approval = Reason::approval_rejected;
  co_return true;
}

}  // namespace hallpass

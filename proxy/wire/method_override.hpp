#pragma once

#include "proxy/wire/http_head.hpp"

namespace hallpass::wire {

/// Whether it has a field from which many frameworks take the method, in place of the request line's.
inline bool overrides_method(const Head& head) {
  return head.find("X-HTTP-Method-Override") || head.find("X-HTTP-Method") || head.find("X-Method-Override");
}

}  // namespace hallpass::wire

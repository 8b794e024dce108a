#include "proxy/net/descriptor_limit.hpp"

#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <climits>

namespace hallpass::net {
namespace {

std::atomic<int> first_reserved{INT_MAX};

}  // namespace

void raise_descriptor_limit() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  const rlimit raised{.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const int count = static_cast<int>(std::min<rlim_t>(limit.rlim_cur, INT_MAX));
  first_reserved = count - std::min(64, count / 4);
}

bool is_reserved(const Descriptor& descriptor) {
  return descriptor.get() >= first_reserved.load(std::memory_order_relaxed);
}

}  // namespace hallpass::net

#include "control/grants/positions.hpp"

#include <algorithm>

namespace hallpass::control {
namespace {

constexpr std::uint64_t positions_per_millisecond = 1000;
constexpr unsigned bits_of_id = 20;

/// FNV-1a, which is the same in every build.
std::uint64_t stable_hash(std::string_view id) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char letter : id) hash = (hash ^ static_cast<unsigned char>(letter)) * 0x100000001b3;
  return hash;
}

}  // namespace

std::uint64_t Positions::take(Instant created, std::string_view id) {
  const auto millisecond = static_cast<std::uint64_t>(created.time_since_epoch().count());
  if (!shared_) return last_ = std::max(last_ + 1, millisecond * positions_per_millisecond);
  std::uint64_t position = (millisecond << bits_of_id) + (stable_hash(id) % (1U << bits_of_id));
  while (!in_use_.insert(position).second) ++position;
  return position;
}

}  // namespace hallpass::control

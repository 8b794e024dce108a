#include "proxy/gate/room.hpp"

#include <algorithm>

#include "base/finally.hpp"

namespace hallpass {
namespace {

/// With the connections that have shown no token yet, and the server's own, it stays below 128 MiB.
constexpr std::size_t family_memory = 80 * net::mebibyte;
/// A grant that may have more connections than this gets memory in proportion.
constexpr std::uint64_t usual_connections = 10'000;

constexpr Duration room_look{10};
/// Transfers must end for there to be memory. Anything else comes from closing idle connections, which is quick.
constexpr Duration memory_patience{3000};
constexpr Duration closing_patience{500};
/// A large body that is ahead frees nothing until all of it has come and gone.
constexpr Duration body_patience{30'000};

bool can_spare_a_tunnel(const Authority& authority) {
  return std::ranges::any_of(authority.grants, [](const auto& published) {
    return published->usage->presence.idle_tunnels > 0 &&
           published->usage->is_crowded(published->grant.limits.max_connections);
  });
}

/// With a `standstill`, it waits for as long as transfers end within that.
template <class Test>
net::Task<bool> wait_while(net::Fiber& fiber, const Test& is_short, const net::Account& account,
                           std::optional<Duration> standstill, net::Capacity& capacity) {
  const net::SteadyTime start = fiber.loop().now();
  net::Patience patience(account, start, standstill.value_or(Duration()));
  net::Timer timer(fiber);
  while (is_short()) {
    const net::SteadyTime now = fiber.loop().now();
    if (standstill ? !patience.lasts(account, now) : now >= start + closing_patience) co_return false;
    capacity.alert();
    timer.start(fiber.loop(), room_look);
    co_await fiber.woken();
  }
  co_return true;
}

}  // namespace

std::shared_ptr<net::Account> account_of(const Authority& authority, net::Capacity& capacity) {
  const PublishedGrant& root = *authority.grants.back();
  const std::uint64_t connections = root.grant.limits.max_connections;
  const std::uint64_t counted = connections == 0 ? UINT32_MAX : std::min<std::uint64_t>(connections, UINT32_MAX);
  root.usage->account.open(capacity, family_memory * std::max(counted, usual_connections) / usual_connections);
  return {root.usage, &root.usage->account};
}

net::Task<bool> await_room(net::Fiber& fiber, const Authority& authority, std::string_view limit,
                           net::Capacity& capacity) {
  const bool for_connection = limit == "max_connections";
  const std::uint32_t counted = for_connection ? 1 : 0;
  for (const auto& published : authority.grants) published->usage->presence.waiting += counted;
  const Finally stop_waiting([&authority, counted] {
    for (const auto& published : authority.grants) published->usage->presence.waiting -= counted;
  });
  const std::shared_ptr<net::Account> account = account_of(authority, capacity);
  const auto is_short = [&] {
    return for_connection ? can_spare_a_tunnel(authority) : account->shortage().has_value();
  };
  const std::optional<Duration> standstill = limit == "memory" ? std::optional(memory_patience) : std::nullopt;
  co_return co_await wait_while(fiber, is_short, *account, standstill, capacity);
}

net::Task<bool> await_memory(net::Fiber& fiber, const net::Account& account, std::size_t bytes,
                             net::Capacity& capacity) {
  const auto is_short = [&] { return account.fill(bytes) > net::Account::full; };
  const std::optional<Duration> standstill = body_patience;
  co_return co_await wait_while(fiber, is_short, account, standstill, capacity);
}

}  // namespace hallpass

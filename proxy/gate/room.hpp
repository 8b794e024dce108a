#pragma once

#include "proxy/gate/registry.hpp"
#include "proxy/net/account.hpp"
#include "proxy/net/task.hpp"

namespace hallpass {

/// The account of the family that these grants belong to. There must be one.
std::shared_ptr<net::Account> account_of(const Authority& authority, net::Capacity& capacity);

/// For a request that `limit` has kept out: waits a while for its family to have room, which idle connections are
/// closed to make. `limit` is a Shortage's, or "max_connections". False if the wait was in vain.
net::Task<bool> await_room(net::Fiber& fiber, const Authority& authority, std::string_view limit,
                           net::Capacity& capacity);

/// Waits in the same way until the family can take `bytes` more and still begin requests.
net::Task<bool> await_memory(net::Fiber& fiber, const net::Account& account, std::size_t bytes,
                             net::Capacity& capacity);

}  // namespace hallpass

#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "base/clock.hpp"
#include "grants/terms/gateway.hpp"
#include "proxy/gate/registry.hpp"
#include "proxy/gateway/name_table.hpp"

namespace hallpass::gateway {

/// What the workers share of a gateway: its settings, and what each sandbox's synthetic addresses stand for.
/// Any thread may call it.
class Gateway {
 public:
  /// `directory` holds the name tables. `registry` has the stored grants already, and outlives the gateway.
  static Result<std::shared_ptr<Gateway>> open(GatewaySettings settings, std::filesystem::path directory,
                                               const Registry& registry, const Clock& clock);

  const GatewaySettings& settings() const { return settings_; }

  /// Nothing if the address cannot be stored.
  std::optional<Address> address_for(const Address& sandbox, const std::string& grant, const Host& name);
  /// Nothing for an address that this grant was not given, or that is forgotten.
  std::optional<Host> name_at(const Address& sandbox, const std::string& grant, const Address& synthetic);

 private:
  Gateway(GatewaySettings settings, std::filesystem::path directory, const Registry& registry, const Clock& clock);

  NameTable* table_of(const Address& sandbox);
  void drop_ended_tables();
  void remove_old_files() const;
  void complain(const std::string& error);

  const GatewaySettings settings_;
  const std::filesystem::path directory_;
  const Registry& registry_;
  const Clock& clock_;

  std::mutex mutex_;
  std::map<Address, NameTable> tables_;
  std::size_t tables_in_use_ = 0;  ///< When that was last counted.
  Instant quiet_until_;
};

/// Whether it is the name of the task API, which every sandbox with a grant can resolve.
bool is_own_name(const Host& name);

}  // namespace hallpass::gateway

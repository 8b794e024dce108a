#include "proxy/gateway/gateway.hpp"

#include <spdlog/spdlog.h>

#include "base/files/file.hpp"

namespace hallpass::gateway {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view own_name = "hallpass.internal";
constexpr auto keep_unused_files = std::chrono::days(30);
constexpr Duration complaint_interval = std::chrono::minutes(1);
constexpr std::size_t spare_tables = 16;

}  // namespace

bool is_own_name(const Host& name) { return name.text() == own_name; }

Result<std::shared_ptr<Gateway>> Gateway::open(GatewaySettings settings, fs::path directory, const Registry& registry,
                                               const Clock& clock) {
  if (const Result<void> made = make_directory(directory); !made) return std::unexpected(made.error());
  std::shared_ptr<Gateway> gateway(new Gateway(std::move(settings), std::move(directory), registry, clock));
  gateway->remove_old_files();
  return gateway;
}

Gateway::Gateway(GatewaySettings settings, fs::path directory, const Registry& registry, const Clock& clock)
    : settings_(std::move(settings)), directory_(std::move(directory)), registry_(registry), clock_(clock) {}

std::optional<Address> Gateway::address_for(const Address& sandbox, const std::string& grant, const Host& name) {
  if (is_own_name(name)) return NameTable::reserved(settings_.synthetic);
  const std::scoped_lock lock(mutex_);
  NameTable* table = table_of(sandbox);
  if (table == nullptr) return std::nullopt;
  const Result<void> owned = table->grant() == grant ? Result<void>() : table->pass_to(grant);
  const Result<Address> address = owned ? table->assign(name) : std::unexpected(owned.error());
  if (address) return *address;
  complain(address.error());
  return std::nullopt;
}

std::optional<Host> Gateway::name_at(const Address& sandbox, const std::string& grant, const Address& synthetic) {
  if (synthetic == NameTable::reserved(settings_.synthetic)) return *Host::parse(own_name);
  const std::scoped_lock lock(mutex_);
  const NameTable* table = table_of(sandbox);
  return table != nullptr && table->grant() == grant ? table->find(synthetic) : std::nullopt;
}

NameTable* Gateway::table_of(const Address& sandbox) {
  if (const auto known = tables_.find(sandbox); known != tables_.end()) return &known->second;
  if (tables_.size() >= 2 * tables_in_use_ + spare_tables) drop_ended_tables();
  Result<NameTable> table = NameTable::open(directory_ / sandbox.text(), settings_.synthetic);
  if (table) return &tables_.emplace(sandbox, std::move(*table)).first->second;
  complain(table.error());
  return nullptr;
}

/// Their files stay, for the count in them.
void Gateway::drop_ended_tables() {
  const Instant now = clock_.now();
  std::erase_if(tables_, [&](const auto& entry) { return !registry_.holder_of(entry.first, now); });
  tables_in_use_ = tables_.size();
}

void Gateway::remove_old_files() const {
  std::error_code error;
  for (fs::directory_iterator file(directory_, error), end; !error && file != end; file.increment(error)) {
    const auto sandbox = Address::parse(file->path().filename().string());
    if (!sandbox || registry_.holder_of(*sandbox, clock_.now())) continue;
    std::error_code failed;
    const auto written = file->last_write_time(failed);
    if (!failed && written + keep_unused_files < fs::file_time_type::clock::now()) fs::remove(file->path(), failed);
  }
}

void Gateway::complain(const std::string& error) {
  if (clock_.now() < quiet_until_) return;
  quiet_until_ = clock_.now() + complaint_interval;
  spdlog::error("the gateway cannot answer a sandbox's queries: {}", error);
}

}  // namespace hallpass::gateway

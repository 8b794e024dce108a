#pragma once

#include "config/settings.hpp"
#include "config/yaml/field.hpp"
#include "grants/terms/fields.hpp"

// One reader for each top-level key. load.cpp has the table that calls them.
namespace hallpass::config {

void read_listen(const Field& field, std::vector<Listener>& listeners);
void read_dns(const Field& field, Settings& settings);
void read_timeouts(const Field& field, Timeouts& timeouts);
void read_audit(const Field& field, Audit& audit);
void read_admin(const Field& field, Settings& settings);
void read_metrics(const Field& field, Settings& settings);
void read_inspect(const Field& field, Settings& settings);
void read_tls_files(const Field& field, std::filesystem::path& cert_file, std::filesystem::path& key_file);
std::vector<Network> read_networks(const Field& field);
void read_secrets(const Field& field, Settings& settings);
void read_gateway(const Field& field, Settings& settings);
void read_store(const Field& field, Settings& settings);

/// A preset that names another gets that one's rules, so the catalog holds no chain and no cycle.
void read_presets(const Field& field, Catalog& catalog);
void read_profiles(const Field& field, Catalog& catalog);
/// Needs the profiles and `store`.
void read_grants(const Field& field, Settings& settings);
void read_policy(const Field& field, const Catalog& catalog, Policy& policy);
void read_alerts(const Field& field, Settings& settings);
void read_upstream(const Field& field, const Catalog& catalog, std::optional<UpstreamProxy>& upstream);

/// Notes a fault if the policy needs inspection and lacks it. Call it once every section has been read.
void check_inspection(const Field& root, const Policy& policy);

/// A list of hosts and ports, with its presets expanded. A rule with methods or a path is a fault.
RuleSet read_rule_set(const Field& field, const Catalog& catalog, ListKind list);

/// Notes a fault unless the key of `entry` can name a preset or a profile.
void check_name(const Field& entry);

/// The rules that one item stands for, counted towards the file's limit.
std::optional<std::vector<Rule>> expand_rule(const Field& item, const Catalog& catalog, std::string_view text,
                                             ListKind list);

/// Calls `take` for each limit that the section sets.
void read_limits(const Field& field, const std::function<void(const LimitField&, std::uint64_t)>& take);

/// The text of one item in a list of rules.
std::optional<std::string> read_rule_text(const Field& item);

}  // namespace hallpass::config

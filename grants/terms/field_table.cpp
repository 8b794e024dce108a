#include <array>

#include "grants/terms/fields.hpp"

// The order of the rows is that of stored JSON, which is hashed and signed: a new row goes last.
namespace hallpass {
namespace {

using Stricter = field::Level::Stricter;

constexpr auto grant_table = std::to_array<GrantField>({
    {.key = "id", .kind = field::Fact<std::string>{&Grant::id}, .stored = Stored::always},
    {.key = "task",
     .kind = field::Text{&GrantSpec::task, &Grant::task},
     .stored = Stored::always,
     .in_profiles = false,
     .flag = "task",
     .help = "The task's name: letters, digits, '.', '_' and '-'",
     .example = "agent"},
    {.key = "state", .kind = field::Fact<GrantState>{&Grant::state}, .stored = Stored::always},
    {.key = "created_at", .kind = field::Fact<Instant>{&Grant::created_at}, .stored = Stored::always},
    {.key = "expires_at", .kind = field::Fact<Instant>{&Grant::expires_at}, .stored = Stored::always},
    {.key = "ended_at", .kind = field::Fact<Instant>{&Grant::ended_at}},
    {.key = "ttl",
     .kind = field::Lifetime{&GrantSpec::ttl},
     .stored = Stored::no,
     .flag = "ttl",
     .help = "How long the grant lasts, such as 90s or 15m (default: 1h)"},
    {.key = "allow",
     .kind = field::Allowances{&GrantSpec::allow, &Grant::allow},
     .stored = Stored::always,
     .in_check = true,
     .flag = "allow",
     .help = "Allow a host, such as example.com, '*.example.com:8443' or preset:NAME"},
    {.key = "deny",
     .kind = field::Restrictions{&GrantSpec::deny, &Grant::deny},
     .stored = Stored::always,
     .in_check = true,
     .flag = "deny",
     .help = "Deny a host even where a rule allows it"},
    {.key = "labels",
     .kind = field::Labels{&GrantSpec::labels, &Grant::labels},
     .stored = Stored::always,
     .most = 64,
     .flag = "label",
     .help = "A label for the audit log",
     .example = "builder"},
    {.key = "sources",
     .kind = field::Networks{&GrantSpec::sources, &Grant::sources},
     .stored = Stored::always,
     .most = 256,
     .flag = "source",
     .help = "Accept the token only from this address or network"},
    {.key = "limits", .kind = field::AllLimits{}, .stored = Stored::always},
    {.key = "parent", .kind = field::Fact<std::string>{&Grant::parent}, .stored = Stored::or_null},
    {.key = "profile",
     .kind = field::Text{&GrantSpec::profile, &Grant::profile},
     .stored = Stored::or_null,
     .in_profiles = false,
     .in_check = true,
     .flag = "profile",
     .help = "Start from this profile of the configuration",
     .example = "python-build"},
    {.key = "issued_by", .kind = field::Fact<std::string>{&Grant::issued_by}, .stored = Stored::always},
    {.key = "delegation_depth",
     .kind = field::level<&GrantSpec::delegation_depth, &Grant::delegation_depth>(Stricter::lower),
     .stored = Stored::always,
     .most = max_delegation_depth,
     .flag = "delegation-depth",
     .help = "How many generations of sub-agents it may delegate to (default: 0)"},
    {.key = "sandbox_address",
     .kind = field::Sandbox{&GrantSpec::sandbox_address, &Grant::sandbox_address},
     .in_profiles = false,
     .flag = "sandbox-address",
     .help = "Take connections from this address for this grant's, without a token"},
    {.key = "secrets",
     .kind = field::Names{&GrantSpec::secrets, &Grant::secrets},
     .most = 64,
     .flag = "secret",
     .help = "Put this secret into its requests to the secret's hosts",
     .example = "github"},
});

constexpr auto limit_table = std::to_array<LimitField>({
    {.key = "requests_per_second",
     .asked = &GrantSpec::requests_per_second,
     .held = &Limits::requests_per_second,
     .stored = Stored::always,
     .most = 1'000'000'000,
     .help = "The most requests a second"},
    {.key = "max_connections",
     .asked = &GrantSpec::max_connections,
     .held = &Limits::max_connections,
     .stored = Stored::always,
     .most = 1'000'000'000,
     .help = "The most connections open at once"},
    {.key = "max_requests",
     .asked = &GrantSpec::max_requests,
     .held = &Limits::max_requests,
     .help = "The most requests and tunnels in all"},
    {.key = "max_bytes_up",
     .asked = &GrantSpec::max_bytes_up,
     .held = &Limits::max_bytes_up,
     .is_size = true,
     .help = "The most that it may send, such as 10MB"},
    {.key = "max_bytes_down",
     .asked = &GrantSpec::max_bytes_down,
     .held = &Limits::max_bytes_down,
     .is_size = true,
     .help = "The most that it may receive, such as 2GB"},
    {.key = "max_model_tokens",
     .asked = &GrantSpec::max_model_tokens,
     .held = &Limits::max_model_tokens,
     .help = "The most tokens that model APIs may count for it, input and output together"},
});

static_assert(sizeof(Limits) == limit_table.size() * sizeof(std::uint64_t), "each member of Limits needs a row");

}  // namespace

std::span<const GrantField> grant_fields() { return grant_table; }
std::span<const LimitField> limit_fields() { return limit_table; }

}  // namespace hallpass

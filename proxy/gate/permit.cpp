#include "proxy/gate/permit.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "proxy/gate/room.hpp"

namespace hallpass {
namespace {

std::uint64_t byte_limit(const Grant& grant, Counter counter) {
  return counter == Counter::bytes_up ? grant.limits.max_bytes_up : grant.limits.max_bytes_down;
}

bool is_used_up(const PublishedGrant& published, Counter counter) {
  const std::uint64_t limit = byte_limit(published.grant, counter);
  return limit != 0 && (published.usage->spent(counter) >= limit || published.usage->is_overrun(counter));
}

std::uint64_t tokens_left(const PublishedGrant& published) {
  const std::uint64_t limit = published.grant.limits.max_model_tokens;
  if (limit == 0) return largest_budget;
  return limit - std::min(limit, published.usage->spent(Counter::model_tokens));
}

/// How many uses of the rule with this text a request may take.
std::uint64_t uses_wanted(std::span<const Reliance> all, std::string_view text) {
  const auto is_for_each = [&](const TimedRule* rule) {
    return rule->rule.action() != nullptr && rule->rule.text() == text;
  };
  const auto takes_one = [&](const Reliance& one) {
    return one.free == nullptr && std::ranges::any_of(one.counted, is_for_each);
  };
  return std::max<std::uint64_t>(std::ranges::count_if(all, takes_one), 1);
}

}  // namespace

std::string Link::authority(const Destination& destination) const {
  return address ? Endpoint{*address, destination.port}.text() : destination.text();
}

std::uint64_t Permit::Traffic::most() {
  std::uint64_t most = std::numeric_limits<std::uint64_t>::max();
  for (const auto& published : permit_.ruling_.authority.grants) {
    const std::uint64_t limit = byte_limit(published->grant, counter_);
    if (limit == 0) continue;
    const std::uint64_t left = limit - std::min(limit, published->usage->spent(counter_));
    most = std::min(most, left);
    if (left == 0) continue;
    const std::int64_t credit = published->usage->credit(counter_).load();
    if (credit <= 0 && !refused_) {
      ask_for_credit(*published, limit);
      return 0;
    }
    most = std::min(most, static_cast<std::uint64_t>(std::max<std::int64_t>(credit, 0)));
  }
  return std::max<std::uint64_t>(most, 1);
}

/// Bytes beyond a lease wait for the next, which counts them. Otherwise a crash would refund them.
bool Permit::Traffic::is_covered() {
  if (!overdrawn_) return true;
  for (const auto& payer : permit_.ruling_.authority.grants) {
    if (payer->usage->credit(counter_).load() >= 0) continue;
    ask_for_credit(*payer, byte_limit(payer->grant, counter_));
    return false;
  }
  overdrawn_ = false;
  return true;
}

void Permit::Traffic::ask_for_credit(const PublishedGrant& payer, std::uint64_t limit) {
  if (std::exchange(asking_, true)) return;
  if (!permit_.self_) permit_.self_ = std::make_shared<Permit*>(&permit_);
  auto done = [this, post = permit_.books_.loop.poster(), alive = std::weak_ptr(permit_.self_)](Reason outcome) {
    post([this, alive, outcome] {
      if (alive.expired()) return;
      asking_ = false;
      refused_ = outcome == Reason::quota_exceeded;
      permit_.holder_->go_on();
    });
  };
  permit_.books_.services.lease({payer.grant.id, {counter_}, limit}, std::move(done));
}

bool Permit::Traffic::charge(std::uint64_t bytes) {
  const auto& grants = permit_.ruling_.authority.grants;
  for (std::size_t paid = 0; paid < grants.size(); ++paid) {
    const PublishedGrant& payer = *grants[paid];
    const std::uint64_t limit = byte_limit(payer.grant, counter_);
    const bool unfunded = refused_ && limit != 0 && payer.usage->credit(counter_).load() <= 0;
    if (!unfunded && payer.usage->spend(counter_, bytes, limit)) continue;
    for (std::size_t i = 0; i < paid; ++i) grants[i]->usage->refund(counter_, bytes);
    const auto& on_overrun = permit_.books_.services.on_overrun;
    if (payer.usage->overrun(counter_) && on_overrun) on_overrun(payer.grant.id);
    permit_.end_ = Reason::quota_exceeded;
    return false;
  }
  for (const auto& payer : grants) {
    if (byte_limit(payer->grant, counter_) == 0) continue;
    const std::int64_t left = payer->usage->credit(counter_) -= static_cast<std::int64_t>(bytes);
    if (left < 0) overdrawn_ = true;
  }
  refused_ = false;
  bytes_ += bytes;
  permit_.books_.journal.moved(permit_);
  Statistics& statistics = permit_.books_.statistics;
  (counter_ == Counter::bytes_up ? statistics.bytes_up : statistics.bytes_down).add(bytes);
  return true;
}

Permit::~Permit() {
  give_back();
  if (record_) books_.journal.close(*record_, *this);
}

audit::CloseRecord Permit::so_far() const {
  return {
      .decision = ruling_.id,
      .task = ruling_.authority.grants.front()->grant.task,
      .peer = link_ ? std::optional(link_->peer) : std::nullopt,
      .status = status,
      .bytes_up = up.bytes(),
      .bytes_down = down.bytes(),
      .duration = std::chrono::duration_cast<Duration>(books_.loop.now() - began_),
      .end = end_.value_or(Reason::done),
      .model_tokens = settled_ ? model_tokens_ : 0,
  };
}

std::shared_ptr<net::Account> Permit::account() const {
  return account_of(ruling_.authority, *books_.services.capacity);
}

void Permit::end(Reason reason) {
  if (!end_) end_ = reason;
}

Reason Permit::take_limits(Shortfall& shortfall) {
  const auto& grants = ruling_.authority.grants;
  if (ruling_.authority.log_share()->is_overdrawn(ruling_.decided_at))
    return refuse_for(Reason::rate_limited, "log_share");
  for (const auto& published : grants) {
    if (is_used_up(*published, Counter::bytes_up)) return refuse_for(Reason::quota_exceeded, "max_bytes_up");
    if (is_used_up(*published, Counter::bytes_down)) return refuse_for(Reason::quota_exceeded, "max_bytes_down");
    // Only a lease shows whether other nodes have left anything.
    for (const Counter counter : {Counter::bytes_up, Counter::bytes_down}) {
      const std::uint64_t limit = byte_limit(published->grant, counter);
      if (limit != 0 && published->usage->credit(counter).load() <= 0)
        return lack({published->grant.id, {counter}, limit}, shortfall);
    }
  }
  if (const auto shortage = account()->shortage()) return refuse_for(shortage->reason, shortage->limit);
  if (const Reason used = take_uses(shortfall); used != Reason::allowed) return used;
  if (const Reason reserved = take_model_tokens(shortfall); reserved != Reason::allowed) return reserved;
  // The first request inside a tunnel uses what the tunnel was counted for.
  if (ruling_.attempt.prepaid) return Reason::allowed;
  for (const auto& published : grants) {
    const Reason taken = take_one(*published, {Counter::requests}, published->grant.limits.max_requests, shortfall);
    if (taken != Reason::allowed) return refuse_for(taken, "max_requests");
    ++requests_taken_;
  }
  for (std::size_t i = 0; i < grants.size() && !ruling_.attempt.tunnel; ++i) {
    if (!grants[i]->usage->take_connection(grants[i]->grant.limits.max_connections)) {
      return refuse_for(Reason::rate_limited, "max_connections");
    }
    ++connections_taken_;
    if (grants[i]->usage->is_crowded(grants[i]->grant.limits.max_connections)) books_.services.capacity->alert();
  }
  for (std::size_t taken = 0; taken < grants.size(); ++taken) {
    const PublishedGrant& published = *grants[taken];
    if (published.usage->take_request(published.grant.limits.requests_per_second, ruling_.decided_at)) continue;
    for (std::size_t i = 0; i < taken; ++i) {
      grants[i]->usage->return_request(grants[i]->grant.limits.requests_per_second);
    }
    return refuse_for(Reason::rate_limited, "requests_per_second");
  }
  return Reason::allowed;
}

/// An inspected tunnel takes no use, and each request inside it does. Any other tunnel pays for its first request.
bool Permit::takes_uses() const { return !inspected_ && !(attempt().prepaid && attempt().via != Via::inspect); }

Reason Permit::take_uses(Shortfall& shortfall) {
  const auto& grants = ruling_.authority.grants;
  for (std::size_t i = 0; i < grants.size() && takes_uses(); ++i) {
    if (!grants[i]->grant.allow.has_counted()) continue;
    const std::vector<Reliance> all = rests_on(ruling_.authority, grants[i]->grant, ruling_.decided_at);
    for (const Reliance& relied_on : all) {
      const Reason taken = take_use(i, relied_on, shortfall);
      if (taken == Reason::allowed) continue;
      // What was taken goes back while the store is asked, so only credit for all at once is of use.
      if (shortfall.wanted) shortfall.wanted->amount = uses_wanted(all, shortfall.wanted->budget.rule);
      return refuse_for(taken, "max_uses");
    }
  }
  return Reason::allowed;
}

Reason Permit::take_use(std::size_t grant, const Reliance& relied_on, Shortfall& shortfall) {
  const auto covers_all = [&](const TimedRule* rule) {
    return rule->rule.action() == nullptr && has_used(grant, *rule);
  };
  if (relied_on.free != nullptr || std::ranges::any_of(relied_on.counted, covers_all)) return Reason::allowed;
  for (const TimedRule* rule : relied_on.counted) {
    const Reason taken =
        take_one(*ruling_.authority.grants[grant], {.rule = rule->rule.text()}, rule->max_uses, shortfall);
    if (taken == Reason::allowed) uses_.push_back({grant, rule->rule.text()});
    if (taken != Reason::quota_exceeded) return taken;
  }
  return Reason::quota_exceeded;
}

bool Permit::has_used(std::size_t grant, const TimedRule& rule) const {
  return std::ranges::any_of(uses_, [&](const Use& use) { return use.grant == grant && use.rule == rule.rule.text(); });
}

std::vector<Reliance> Permit::rests_on(const Authority& authority, const Grant& grant, Instant now) const {
  const auto chain = authority.chain();
  return reliances(authority.policy->policy, {chain.data(), chain.size()}, grant, attempt().request(), now, raw_);
}

Reason Permit::take_model_tokens(Shortfall& shortfall) {
  const Reading* reading = attempt().reading.get();
  if (reading == nullptr || reading->model_tokens == 0) return Reason::allowed;
  const auto& grants = ruling_.authority.grants;
  const Budget budget{Counter::model_tokens};
  model_tokens_ = reading->model_tokens;
  for (const auto& payer : grants) model_tokens_ = std::min(model_tokens_, tokens_left(*payer));
  if (model_tokens_ == 0 || model_tokens_ < reading->model_tokens - reading->assumed_tokens) {
    return refuse_for(Reason::quota_exceeded, limit_name(budget));
  }
  for (const auto& payer : grants) {
    const std::uint64_t limit = payer->grant.limits.max_model_tokens;
    // Calls in flight mostly give much of their reservations back, so this one is worth another try.
    if (limit != 0 && model_tokens_ + payer->usage->reserved_tokens() > tokens_left(*payer)) {
      return refuse_for(Reason::rate_limited, limit_name(budget));
    }
    if (!payer->usage->reserve_tokens(model_tokens_, limit != 0)) {
      return lack({payer->grant.id, budget, limit, model_tokens_}, shortfall);
    }
    if (limit != 0) tokens_leased_ |= static_cast<std::uint16_t>(1U << tokens_taken_);
    ++tokens_taken_;
  }
  return Reason::allowed;
}

void Permit::settle_model_tokens(std::uint64_t cost) {
  if (tokens_taken_ == 0 || (settled_ && cost <= model_tokens_)) return;
  const std::uint64_t reserved = settled_ ? 0 : model_tokens_;
  const std::uint64_t more = settled_ ? cost - model_tokens_ : cost;
  for (std::size_t i = 0; i < tokens_taken_; ++i) {
    ruling_.authority.grants[i]->usage->settle_tokens(reserved, more, (tokens_leased_ >> i & 1U) != 0);
  }
  books_.statistics.model_tokens.add(more);
  model_tokens_ = cost;
  settled_ = true;
}

/// Takes a request or a use. The credit alone decides, since this node's totals may lag behind other nodes'.
Reason Permit::take_one(const PublishedGrant& payer, const Budget& budget, std::uint64_t limit, Shortfall& shortfall) {
  return payer.usage->take(budget, limit != 0) ? Reason::allowed : lack({payer.grant.id, budget, limit}, shortfall);
}

Reason Permit::lack(Want want, Shortfall& shortfall) {
  const Budget budget = want.budget;
  const bool used_up = std::ranges::any_of(shortfall.used_up, [&](const Want& refused) {
    return budget.rule.empty() ? refused == want
                               : refused.grant == want.grant && refused.budget == budget && refused.limit == want.limit;
  });
  if (!used_up && !shortfall.unreachable) shortfall.wanted = std::move(want);
  const Reason reason = used_up ? Reason::quota_exceeded : Reason::store_unavailable;
  // Another rule may still have a use, so those are refused by the caller.
  return budget.rule.empty() ? refuse_for(reason, limit_name(budget)) : reason;
}

Instant Permit::covered_until(const Authority& authority, Instant now) const {
  Instant until = never;
  for (std::size_t i = 0; i < authority.grants.size() && takes_uses(); ++i) {
    const Grant& grant = authority.grants[i]->grant;
    if (!grant.allow.has_counted()) continue;
    for (const Reliance& relied_on : rests_on(authority, grant, now)) {
      Instant covered = relied_on.free != nullptr ? relied_on.free->expires_at : now;
      for (const TimedRule* rule : relied_on.counted) {
        if (has_used(i, *rule)) covered = std::max(covered, rule->expires_at);
      }
      until = std::min(until, covered);
    }
  }
  return until;
}

Reason Permit::refuse_for(Reason reason, std::string_view limit) {
  ruling_.limit = limit;
  return reason;
}

void Permit::give_back() {
  // A model may have worked on a request whose reply nobody saw to its end.
  if (!settled_) settle_model_tokens(up.bytes() > 0 ? model_tokens_ : 0);
  const auto& grants = ruling_.authority.grants;
  for (std::size_t i = 0; i < connections_taken_; ++i) grants[i]->usage->return_connection();
  // A request that got as far as DNS stays counted, since a query alone can carry data out.
  for (std::size_t i = 0; i < requests_taken_ && !ruling_.limit.empty(); ++i) {
    grants[i]->usage->give_back({Counter::requests}, grants[i]->grant.limits.max_requests != 0);
  }
  if (ever_connected_) return;
  for (const Use& use : uses_) grants[use.grant]->usage->give_back({.rule = use.rule}, true);
}

}  // namespace hallpass

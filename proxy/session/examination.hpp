#pragma once

#include <memory>
#include <optional>

#include "proxy/gate/examiner.hpp"
#include "proxy/inspect/panel.hpp"
#include "proxy/session/http.hpp"
#include "proxy/wire/http_body.hpp"

namespace hallpass {

/// Reads a request's body ahead of its decision, into `request.forwarded`, as far as the gate asks. It costs nothing
/// until then.
class Examination final : public Examiner {
 public:
  /// `body` is still gathering, into `request.forwarded` behind its head.
  Examination(Session& session, HttpRequest& request, wire::BodyCopier& body, std::size_t head_size)
      : session_(session), request_(request), body_(body), head_size_(head_size) {}

  net::Task<bool> read(Protocols protocols) override;
  net::Task<bool> digest() override;
  std::string_view target() const override { return panel_->head().target; }
  std::string_view content() const override { return std::string_view(request_.forwarded).substr(head_size_); }

  /// Null unless something was read.
  inspect::Panel* panel() const { return panel_.get(); }

  /// Makes `request.forwarded` ready to be sent.
  void conclude();
  /// Sends a refusal that is on record, in the form that the request's client shows.
  net::Task<Next> refuse(const Refusal& refusal);

 private:
  struct Weight {
    const Examination& examination;
    net::Load operator()() const;
  };

  void convene(Protocols protocols);
  std::size_t declared_size() const;
  bool passes_unread() const;
  net::Task<bool> make_room(std::size_t bytes);
  net::Task<bool> reserve(std::size_t content_size);
  void move_to_capacity(std::size_t capacity);
  void trim();
  net::Task<bool> receive(Duration silence);
  net::Task<bool> take_turns(std::size_t bytes);
  bool object(Reason reason);

  Session& session_;
  HttpRequest& request_;
  wire::BodyCopier& body_;
  std::size_t head_size_;
  std::unique_ptr<inspect::Panel> panel_;
  std::shared_ptr<Reading> reading_;
  std::optional<Session::Holding<Weight>> holding_;
  std::size_t moved_ = 0;  ///< In this turn of the loop.
  bool continued_ = false;
};

}  // namespace hallpass

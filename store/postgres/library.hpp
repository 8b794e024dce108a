#pragma once

#include <libpq-fe.h>

namespace hallpass::postgres {

// clang-format off
#define HALLPASS_LIBPQ_FUNCTIONS(F) \
  F(PQclear) F(PQconnectPoll) F(PQconnectStartParams) F(PQconninfoFree) F(PQconninfoParse) \
  F(PQconsumeInput) F(PQerrorMessage) F(PQfinish) F(PQflush) F(PQfreemem) F(PQgetResult) F(PQgetisnull) \
  F(PQgetlength) F(PQgetvalue) F(PQisBusy) F(PQnotifies) F(PQntuples) F(PQputCopyData) F(PQputCopyEnd) \
  F(PQresultErrorField) F(PQresultStatus) F(PQsendQuery) F(PQsendQueryParams) F(PQsetNoticeProcessor) \
  F(PQsetSingleRowMode) F(PQsetnonblocking) F(PQsocket) F(PQstatus)
// clang-format on

struct Library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name.
#define HALLPASS_DECLARE(name) decltype(&::name) name = nullptr;
  HALLPASS_LIBPQ_FUNCTIONS(HALLPASS_DECLARE)
#undef HALLPASS_DECLARE
};

/// libpq, or null if it is not installed. It brings Kerberos, LDAP and GnuTLS along, so it is loaded at its first use
/// and not at the start of every command.
const Library* library();

}  // namespace hallpass::postgres

#pragma once

#include <libpq-fe.h>

#include "base/shared_library.hpp"

namespace hallpass::postgres {

// clang-format off
#define HALLPASS_LIBPQ_FUNCTIONS(F) \
  F(PQclear) F(PQconnectPoll) F(PQconnectStartParams) F(PQconninfoFree) F(PQconninfoParse) \
  F(PQconsumeInput) F(PQerrorMessage) F(PQfinish) F(PQflush) F(PQfreemem) F(PQgetResult) F(PQgetisnull) \
  F(PQgetlength) F(PQgetvalue) F(PQisBusy) F(PQnotifies) F(PQntuples) F(PQputCopyData) F(PQputCopyEnd) \
  F(PQresultErrorField) F(PQresultStatus) F(PQsendQuery) F(PQsendQueryParams) F(PQsetNoticeProcessor) \
  F(PQsetSingleRowMode) F(PQsetnonblocking) F(PQsocket) F(PQstatus)
// clang-format on

HALLPASS_SHARED_LIBRARY(Libpq, "libpq.so.5", HALLPASS_LIBPQ_FUNCTIONS);

}  // namespace hallpass::postgres

/* What the tests of the C interface share. They are in C, and see nothing but fastrl.h. */
#pragma once

#include <fastrl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int64_t)(sizeof(array) / sizeof(*(array))))
#define CHECK(condition) check(condition, #condition, __FILE__, __LINE__)
#define OK(call) CHECK((call) == FASTRL_OK)
#define NEAR(value, expected, tolerance) CHECK(fabs((value) - (expected)) <= (tolerance))

/* The call gives this status, with these words in its message. */
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(fastrl_last_error(), words))
#define INVALID(call, words) FAILS(call, FASTRL_VALUE_ERROR, words)

static inline void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  printf("%s:%d: failed: %s\nThe last error: %s\n", file, line, condition, fastrl_last_error());
  exit(1);
}

#pragma once

#include <fastrl.h>
#include <stdio.h>
#include <stdlib.h>

/* Ends the program if a call has failed. */
static inline void check(fastrl_status status) {
  if (status == FASTRL_OK) return;
  fprintf(stderr, "%s\n", fastrl_last_error());
  exit(1);
}

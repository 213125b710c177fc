/* Preloaded into a test's processes, it adds to their wall clock the seconds written in $CLOCK_STEP_FILE. */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
  int failed = syscall(SYS_clock_gettime, clock, now);
  FILE *file = clock == CLOCK_REALTIME ? fopen(getenv("CLOCK_STEP_FILE"), "r") : NULL;
  long step;
  if (file && fscanf(file, "%ld", &step) == 1) now->tv_sec += step;
  if (file) fclose(file);
  return failed;
}

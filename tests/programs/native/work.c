// Known work for the sampler: inlined calls, recursion, libc, a thread, a child and a signal handler.
// It works for as many seconds as its first argument says. With a second, one thread also naps.

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define APART __attribute__((noinline))

static volatile unsigned long sink;
static double seconds;

static inline __attribute__((always_inline)) void planted_inlined(unsigned long rounds) {
  unsigned long x = 1;
  while (rounds > 0) x = (x << 5) ^ (x >> 7) ^ rounds--;  // The hot line.
  sink = x;
}

APART void planted_large(void) { planted_inlined(600000); }

APART void planted_small(void) { planted_inlined(200001); }

APART void planted_recursion(int depth) {
  volatile char frame[200];
  frame[0] = depth;
  depth > 0 ? planted_recursion(depth - 1) : planted_small();
  sink = frame[0];
}

APART void planted_handler(int number) {
  planted_small();
  sink = number;
}

static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

APART void planted_sort(void) {
  int numbers[2000];
  for (int at = 0; at < 2000; at++) numbers[at] = at * 7919 % 2003;
  qsort(numbers, 2000, sizeof *numbers, compare);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

APART void *planted_work(void *unused) {
  for (double end = now() + seconds; now() < end;) {
    planted_large();
    planted_recursion(20);
    planted_sort();
    raise(SIGUSR1);
  }
  return unused;
}

APART void *planted_nap(void *unused) {
  for (;;) usleep(20000);
  return unused;
}

static double used(int who) {
  struct rusage usage;
  getrusage(who, &usage);
  return usage.ru_utime.tv_sec + usage.ru_stime.tv_sec + (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

int main(int count, char **arguments) {
  pthread_t thread;
  seconds = atof(arguments[1]) / 3;
  signal(SIGUSR1, planted_handler);
  if (count > 2) pthread_create(&thread, NULL, planted_nap, NULL);

  planted_work(NULL);
  pthread_create(&thread, NULL, planted_work, NULL);
  pthread_join(thread, NULL);
  if (fork() == 0) return planted_work(NULL) != NULL;
  wait(NULL);
  printf("used %f\n", used(RUSAGE_SELF) + used(RUSAGE_CHILDREN));
}

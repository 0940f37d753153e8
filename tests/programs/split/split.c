// Spends three quarters of its time in `heavy`, and a quarter in `light`. They keep memory likewise.
#include <stdlib.h>
#include <time.h>

void *volatile kept;

#define SPIN(milliseconds)                                                          \
  for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;) \
    for (volatile int step = 0; step < 300000; step++) {}

void heavy(void) {
  kept = malloc(300000);
  SPIN(153)
}

void light(void) {
  kept = malloc(100000);
  SPIN(51)
}

int main(void) {
  for (int round = 0; round < 10; round++) {
    heavy();
    light();
  }
}

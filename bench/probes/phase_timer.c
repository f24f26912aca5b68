/* The mean time of the limiter's stretch. */
#define STRETCHES  1
#include "mean.h"

PROBE("phase_timer", add_variable, add_handlers);

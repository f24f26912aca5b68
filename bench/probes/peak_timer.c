/* The most processor time of any one stretch. This clock stands still while the worker is preempted. */
#define STOPWATCH_CLOCK  CLOCK_THREAD_CPUTIME_ID
#include "stopwatch.h"

static uint64_t  most;

static void
record(uint64_t ns)
{
    most = ngx_max(most, ns);
}

static double
take_figure(void)
{
    double  peak = most;

    most = 0;
    return peak;
}

PROBE("peak_timer", add_variable, add_handlers);

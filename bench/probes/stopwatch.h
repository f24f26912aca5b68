/*
 * Times the stretch of a request in which a limiter works: from the post-read
 * phase to the precontent phase. Socket calls, which cost forty times more than
 * a limiter and vary more, stay outside it. For one worker and for handlers that
 * do not yield. A probe defines STOPWATCH_CLOCK and the two functions below.
 */
#include "probe.h"

static void record(uint64_t ns);

/* The value of $stopwatch_ns. Reading it starts a new count. */
static double take_figure(void);

static uint64_t  started;

static uint64_t
now_ns(void)
{
    struct timespec  ts;

    clock_gettime(STOPWATCH_CLOCK, &ts);
    return (uint64_t) ts.tv_sec * 1000000000 + ts.tv_nsec;
}

static ngx_int_t
start(ngx_http_request_t *r)
{
    started = now_ns();
    return NGX_DECLINED;
}

static ngx_int_t
stop(ngx_http_request_t *r)
{
    record(now_ns() - started);
    return NGX_DECLINED;
}

static ngx_int_t
read_figure(ngx_http_request_t *r, ngx_http_variable_value_t *v, uintptr_t data)
{
    v->data = ngx_pnalloc(r->pool, 32);
    if (v->data == NULL) {
        return NGX_ERROR;
    }

    v->len = ngx_sprintf(v->data, "%.1f", take_figure()) - v->data;
    v->valid = 1;
    v->not_found = 0;
    return NGX_OK;
}

static ngx_int_t
add_variable(ngx_conf_t *cf)
{
    ngx_str_t             name = ngx_string("stopwatch_ns");
    ngx_http_variable_t  *v = ngx_http_add_variable(cf, &name, 0);

    if (v == NULL) {
        return NGX_ERROR;
    }

    v->get_handler = read_figure;
    return NGX_OK;
}

static ngx_int_t
add_handlers(ngx_conf_t *cf)
{
    if (add_handler(cf, NGX_HTTP_POST_READ_PHASE, start) != NGX_OK) {
        return NGX_ERROR;
    }

    return add_handler(cf, NGX_HTTP_PRECONTENT_PHASE, stop);
}

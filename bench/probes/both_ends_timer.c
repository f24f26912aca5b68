/*
 * The limiter's stretch; the header filters, where a backend's answer is learnt from; and from the
 * response's last byte to the request's last pool cleanup, where slots are released and costs are
 * settled. For responses that go in one write.
 */
#define STRETCHES  3
#include "mean.h"

static ngx_http_output_header_filter_pt  next_header_filter;
static ngx_http_output_body_filter_pt    next_body_filter;

static ngx_int_t
time_header(ngx_http_request_t *r)
{
    ngx_int_t  rc;

    (void) start(r);
    rc = next_header_filter(r);
    (void) stop(r);
    return rc;
}

static ngx_int_t
restart(ngx_http_request_t *r, ngx_chain_t *in)
{
    ngx_int_t  rc = next_body_filter(r, in);

    (void) start(r);
    return rc;
}

static void
stop_again(void *data)
{
    (void) stop(NULL);
}

/* Cleanups run in reverse, so this one follows any that a limiter adds. */
static ngx_int_t
add_cleanup(ngx_http_request_t *r)
{
    ngx_pool_cleanup_t  *cleanup = ngx_pool_cleanup_add(r->pool, 0);

    if (cleanup == NULL) {
        return NGX_ERROR;
    }

    cleanup->handler = stop_again;
    return NGX_DECLINED;
}

static ngx_int_t
add_both_ends(ngx_conf_t *cf)
{
    next_header_filter = ngx_http_top_header_filter;
    ngx_http_top_header_filter = time_header;
    next_body_filter = ngx_http_top_body_filter;
    ngx_http_top_body_filter = restart;

    if (add_handler(cf, NGX_HTTP_POST_READ_PHASE, add_cleanup) != NGX_OK) {
        return NGX_ERROR;
    }

    return add_handlers(cf);
}

PROBE("both_ends_timer", add_variable, add_both_ends);

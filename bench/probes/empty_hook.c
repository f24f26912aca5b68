/* The least that any limiter costs a location with no rule: a preaccess handler that does nothing. */
#include "probe.h"

static ngx_int_t
decline(ngx_http_request_t *r)
{
    return NGX_DECLINED;
}

static ngx_int_t
add_handlers(ngx_conf_t *cf)
{
    return add_handler(cf, NGX_HTTP_PREACCESS_PHASE, decline);
}

PROBE("empty_hook", NULL, add_handlers);

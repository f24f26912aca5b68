/* What makes a probe a dynamic module, without a run of nginx's configure. */
#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>

#define PROBE(name, preconfiguration, postconfiguration)                      \
    static ngx_http_module_t  context = {                                     \
        preconfiguration, postconfiguration                                   \
    };                                                                        \
    static ngx_module_t  module = {                                           \
        NGX_MODULE_V1, &context, NULL, NGX_HTTP_MODULE,                       \
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NGX_MODULE_V1_PADDING       \
    };                                                                        \
    ngx_module_t  *ngx_modules[] = { &module, NULL };                         \
    char          *ngx_module_names[] = { name, NULL }

static ngx_int_t
add_handler(ngx_conf_t *cf, ngx_http_phases phase, ngx_http_handler_pt handler)
{
    ngx_http_core_main_conf_t  *core = ngx_http_conf_get_module_main_conf(cf, ngx_http_core_module);
    ngx_http_handler_pt        *slot = ngx_array_push(&core->phases[phase].handlers);

    if (slot == NULL) {
        return NGX_ERROR;
    }

    *slot = handler;
    return NGX_OK;
}

//! Recognises a CORS preflight that a `return` answers at no further cost.

use ngx::ffi::*;
use ngx::http::{HttpModuleLocationConf, NgxHttpCoreModule};

use super::request::Request;

impl Request<'_> {
    /// Whether this is a preflight, and `return` with that status is all the work that it causes.
    ///
    /// A browser goes on only after a 2xx, for which nginx has no `error_page`. Any client can send
    /// these headers, so an answer that leads on to `post_action` or to subrequests does not qualify.
    #[inline(always)]
    pub fn is_free_preflight(self, status: usize) -> bool {
        self.fields().method == NGX_HTTP_OPTIONS as ngx_uint_t && self.is_free_options(status)
    }

    #[cold]
    fn is_free_options(self, status: usize) -> bool {
        let r = self.fields();
        let has_body = status != NGX_HTTP_NO_CONTENT as usize;
        (200..300).contains(&status)
            && self.header("Origin").is_some()
            && self.header("Access-Control-Request-Method").is_some()
            && !self.is_in_error_page()
            && !(has_body && self.block().filters_make_subrequests)
            && NgxHttpCoreModule::location_conf(r).is_some_and(|it| it.post_action.data.is_null())
    }
}

//! Who may call, and what.

use constant_time_eq::constant_time_eq;

use super::Reply;

/// The settings of one `throttle_api` or `throttle_metrics` location.
#[derive(Default)]
pub struct Access {
    pub is_metrics: bool,
    /// `None` leaves guarding to nginx.
    pub token: Option<String>,
    pub read_only: bool,
    /// The lists that it reaches. Empty is all.
    pub only: Vec<String>,
}

impl Access {
    /// Judges a request by its method and headers, before anything else of it is looked at.
    pub fn admit<'h>(
        &self,
        method: &str,
        header: impl Fn(&str) -> Option<&'h [u8]>,
    ) -> Result<(), Reply> {
        let reads = matches!(method, "GET" | "HEAD");
        match &self.token {
            Some(token) => {
                let offered = header("authorization").and_then(bearer).unwrap_or_default();
                if !constant_time_eq(offered, token.as_bytes()) {
                    let problem = Reply::problem(
                        401,
                        "expected \"Authorization: Bearer\" and the API's token",
                    );
                    return Err(problem.with("WWW-Authenticate", "Bearer"));
                }
            }
            // A browser sends its address and its cookies for any page that asks it to.
            None if !reads
                && header("sec-fetch-site").is_some_and(|site| site != b"same-origin") =>
            {
                return Err(Reply::problem(403, "a page of another site may change nothing"));
            }
            None => {}
        }
        if self.is_metrics && !reads {
            return Err(Reply::wrong_method("GET"));
        } else if self.read_only && !reads {
            return Err(Reply::problem(403, "this location of the API is read-only"));
        }
        Ok(())
    }

    pub(super) fn too_narrow(&self) -> Reply {
        Reply::problem(
            403,
            format!("this location of the API reaches only: {}", self.only.join(", ")),
        )
    }

    pub(super) fn reaches(&self, list: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == list)
    }
}

fn bearer(header: &[u8]) -> Option<&[u8]> {
    let (scheme, token) = header.split_at_checked("bearer ".len())?;
    scheme.eq_ignore_ascii_case(b"bearer ").then(|| token.trim_ascii())
}

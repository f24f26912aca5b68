//! Finds rules and lists that would load, and then silently miss what they were meant to limit.
//!
//! It works on a plain description of the configuration. A finding is an error where the
//! configuration cannot be meant, and a warning where it may be. `At` is a directive's file and line.

use std::collections::HashSet;

/// Variables that have a value once nginx has read the request's body.
const BODY: [&str; 2] = ["request_body", "request_body_file"];

/// Variables, and starts of names, that have a value once a response has begun.
const RESPONSE: [&str; 4] = ["status", "bytes_sent", "body_bytes_sent", "gzip_ratio"];
const RESPONSE_PREFIXES: [&str; 1] = ["sent_trailer_"];

/// Variables, and starts of names, that have a value once an upstream has answered.
/// `sent_http_` is here because `X-Accel-Redirect` keeps some of the upstream's headers.
const UPSTREAM: [&str; 11] = [
    "upstream_addr",
    "upstream_status",
    "upstream_connect_time",
    "upstream_header_time",
    "upstream_response_time",
    "upstream_response_length",
    "upstream_bytes_received",
    "upstream_bytes_sent",
    "upstream_cache_status",
    "upstream_cache_last_modified",
    "upstream_cache_etag",
];
const UPSTREAM_PREFIXES: [&str; 4] =
    ["upstream_http_", "upstream_cookie_", "upstream_trailer_", "sent_http_"];

/// Variables that have a value only while `proxy_pass` runs. An internal redirect clears them.
const PROXY: [&str; 2] = ["proxy_host", "proxy_port"];

/// Variables that hold the client's whole address, of which an IPv6 client has 2^64 or more.
const ADDRESS: [&str; 2] = ["remote_addr", "binary_remote_addr"];

/// Which requests a block takes.
#[derive(PartialEq)]
pub enum Selector {
    Server,
    Exact(String),
    Prefix(String),
    Regex,
    Named,
}

/// What nginx's own directives say of a `server` or `location`.
pub struct BlockFacts {
    pub selector: Selector,
    pub is_internal: bool,
    /// Whether a directive such as `proxy_pass` answers its requests, rather than a file.
    pub has_handler: bool,
    pub has_rewrite: bool,
    /// Whether its server has `client_body_early_read`.
    pub reads_body_early: bool,
    /// The URIs of `error_page`, as written.
    pub error_pages: Vec<String>,
    /// The name and the URI of each `auth_request` and `mirror`.
    pub subrequests: Vec<(&'static str, String)>,
    /// The variables that `auth_request_set` fills here.
    pub auth_variables: Vec<String>,
    /// The variables that `set` fills here.
    pub set_variables: Vec<String>,
}

/// A `server` or `location`, with the names of its rules and lists.
pub struct AuditedBlock<At> {
    pub facts: BlockFacts,
    /// Those that it decides before authentication, inherited ones too.
    pub early: Vec<String>,
    /// Those that it decides after authentication.
    pub late: Vec<String>,
    /// Those that its own `throttle` directives name.
    pub named: Vec<(String, At)>,
}

/// What defines a variable.
pub enum Definition {
    /// A `map`, with the variables in its source and in its results.
    Map {
        source: Vec<String>,
        results: Vec<String>,
    },
    AuthRequestSet,
    /// A module does, and no directive has declared it again.
    BuiltIn,
    /// Another directive does, or a module that lets directives change it.
    Other,
}

/// A parameter that has variables in it. Their names are in lower case, with no `$`.
pub struct VariableParameter<At> {
    /// As written, such as `key=$account`.
    pub word: String,
    pub name: String,
    pub variables: Vec<String>,
    pub at: At,
}

/// A rule or list, with those of its parameters that have variables.
pub struct Declaration<At> {
    pub name: String,
    pub is_list: bool,
    pub is_after_auth: bool,
    pub parameters: Vec<VariableParameter<At>>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    Warning,
    Error,
}

/// Reads as `problem "token", advice`.
pub struct Finding<'a, At> {
    pub severity: Severity,
    pub problem: &'static str,
    pub token: &'a str,
    pub advice: String,
    pub at: &'a At,
}

pub struct Audit<'a, At> {
    /// Each `server`, followed by its locations.
    pub blocks: &'a [AuditedBlock<At>],
    pub declarations: &'a [Declaration<At>],
    pub definition: &'a dyn Fn(&str) -> Definition,
    /// Whether Lua or njs is loaded, which can read a request's body early.
    pub has_scripts: bool,
}

/// A block that clients' requests can reach, and the ways in which they can.
struct Reachable<'a, At> {
    block: &'a AuditedBlock<At>,
    /// Only an internal redirect leads here.
    is_redirect_only: bool,
    may_be_error_page: bool,
}

/// A variable that a parameter depends on.
struct Input {
    variable: String,
    definition: Definition,
    /// The `map` in the parameter that leads to it, unless it is in the parameter itself.
    map: Option<String>,
    /// Whether its text becomes part of the value, rather than choosing among a map's results.
    is_copied: bool,
}

impl<'a, At> Audit<'a, At> {
    pub fn findings(&self) -> Vec<Finding<'a, At>> {
        let (mut findings, mut reachable) = (Vec::new(), Vec::new());
        for server in self.blocks.chunk_by(|_, next| next.facts.selector != Selector::Server) {
            survey_server(server, &mut findings, &mut reachable);
        }
        for declaration in self.declarations {
            // `final_cost` is read when the request ends.
            for parameter in declaration.parameters.iter().filter(|it| it.name != "final_cost") {
                let inputs = self.inputs(parameter);
                let too_early: Vec<_> = inputs
                    .iter()
                    .filter_map(|input| self.check_timing(declaration, input, &reachable))
                    .collect();
                let worst = too_early.iter().find(|(severity, _)| *severity == Severity::Error);
                let (token, at) = (parameter.word.as_str(), &parameter.at);
                if let Some((severity, advice)) = worst.or(too_early.first()).cloned() {
                    findings.push(Finding {
                        severity,
                        problem: "no value yet for",
                        token,
                        advice,
                        at,
                    });
                }
                if !declaration.is_list
                    && let Some(advice) = check_address_key(parameter, &inputs)
                {
                    let problem = "an IPv6 client can change its address to escape";
                    findings.push(Finding {
                        severity: Severity::Warning,
                        problem,
                        token,
                        advice,
                        at,
                    });
                }
            }
        }
        findings
    }

    /// The parameter's own variables, and then all that its maps lead to. Maps may form a cycle.
    fn inputs(&self, parameter: &VariableParameter<At>) -> Vec<Input> {
        let mut unread: Vec<_> =
            parameter.variables.iter().map(|it| (it.clone(), None, true)).collect();
        let mut seen: HashSet<_> = unread.iter().map(|(name, ..)| (name.clone(), true)).collect();
        let mut inputs = Vec::new();
        while let Some((variable, map, is_copied)) = unread.pop() {
            let definition = (self.definition)(&variable);
            if let Definition::Map { source, results } = &definition {
                // A map that looks at the address may be telling IPv4 from IPv6.
                let copies = is_copied && !source.iter().any(|it| ADDRESS.contains(&it.as_str()));
                let first_map = map.clone().unwrap_or_else(|| variable.clone());
                let chosen_by = source.iter().map(|name| (name, false));
                for (name, is_copied) in chosen_by.chain(results.iter().map(|name| (name, copies)))
                {
                    if seen.insert((name.clone(), is_copied)) {
                        unread.push((name.clone(), Some(first_map.clone()), is_copied));
                    }
                }
            }
            inputs.push(Input { variable, definition, map, is_copied });
        }
        inputs
    }

    /// Says what to write, if the input has no value when the rule or list is decided.
    fn check_timing(
        &self,
        declaration: &Declaration<At>,
        input: &Input,
        reachable: &[Reachable<'_, At>],
    ) -> Option<(Severity, String)> {
        let (severity, advice) = match self.blocks.iter().any(|it| authenticates(it, input)) {
            true => self.check_auth_variable(declaration, input, reachable)?,
            false => self.check_nginx_variable(declaration, input, reachable)?,
        };
        // A map has other results, and other rules may share it.
        Some(match &input.map {
            Some(map) => (Severity::Warning, format!("{advice}, and the map of ${map} reads it")),
            None => (severity, advice),
        })
    }

    fn check_auth_variable(
        &self,
        declaration: &Declaration<At>,
        input: &Input,
        reachable: &[Reachable<'_, At>],
    ) -> Option<(Severity, String)> {
        if declaration.is_after_auth {
            return None;
        }
        let early: Vec<_> =
            reachable.iter().filter(|it| it.block.early.contains(&declaration.name)).collect();
        let has_other_source =
            !matches!(input.definition, Definition::AuthRequestSet) || self.is_set(input);
        let is_fine = if early.iter().any(|it| authenticates(it.block, input)) {
            false
        } else if early.is_empty() {
            // A list may be read through its variable, or be brought by an `after_auth` rule.
            declaration.is_list || has_other_source
        } else {
            // The variable keeps its value through a redirect from a block that authenticates.
            has_other_source || early.iter().all(|it| it.is_redirect_only)
        };
        if is_fine {
            return None;
        }
        let is_certain = !has_other_source
            && !early.is_empty()
            && early.iter().all(|it| authenticates(it.block, input) && !it.is_redirect_only);
        let advice = format!(
            "expected after_auth with it: auth_request_set fills ${} later",
            input.variable
        );
        Some((severity(is_certain), advice))
    }

    fn check_nginx_variable(
        &self,
        declaration: &Declaration<At>,
        input: &Input,
        reachable: &[Reachable<'_, At>],
    ) -> Option<(Severity, String)> {
        let name = input.variable.as_str();
        let is_among = |names: &[&str], prefixes: &[&str]| match input.definition {
            Definition::BuiltIn => {
                names.contains(&name) || prefixes.iter().any(|it| name.starts_with(it))
            }
            Definition::Other => names.contains(&name),
            Definition::Map { .. } | Definition::AuthRequestSet => false,
        };
        let (is_body, is_proxy) = (is_among(&BODY, &[]), is_among(&PROXY, &[]));
        let is_upstream = is_among(&UPSTREAM, &UPSTREAM_PREFIXES);
        let is_late = is_body || is_proxy || is_upstream || is_among(&RESPONSE, &RESPONSE_PREFIXES);
        if !is_late || self.is_set(input) {
            return None;
        }

        let applies = |it: &&Reachable<'_, At>| {
            it.block.early.contains(&declaration.name) || it.block.late.contains(&declaration.name)
        };
        let applying: Vec<_> = reachable.iter().filter(applies).collect();
        let is_fine = match applying.as_slice() {
            [] => declaration.is_list,
            some if is_body && some.iter().any(|it| it.block.facts.reads_body_early) => true,
            all => !is_proxy && all.iter().all(|it| it.is_redirect_only),
        };
        if is_fine {
            return None;
        }
        // `X-Accel-Redirect` may lead to any location that serves files.
        let may_have_value = |it: &&Reachable<'_, At>| {
            it.is_redirect_only
                || it.may_be_error_page
                || is_upstream && !it.block.facts.has_handler
        };
        let may_be_meant = applying.is_empty()
            || is_body && self.has_scripts
            || !is_proxy && applying.iter().any(may_have_value);
        let advice = if is_body {
            format!("expected a header, an argument or a cookie: nginx reads ${name} later")
        } else if is_proxy {
            format!("expected a constant, or a variable from set: proxy_pass fills ${name} later")
        } else {
            format!(
                "expected a variable of the request, final_cost= to charge by the response, or an \
                 internal location that a response leads to: ${name} comes with the response"
            )
        };
        Some((severity(!may_be_meant), advice))
    }

    fn is_set(&self, input: &Input) -> bool {
        self.blocks.iter().any(|block| block.facts.set_variables.contains(&input.variable))
    }
}

fn severity(is_certain: bool) -> Severity {
    if is_certain { Severity::Error } else { Severity::Warning }
}

fn authenticates<At>(block: &AuditedBlock<At>, input: &Input) -> bool {
    block.facts.auth_variables.contains(&input.variable)
}

/// Says what to write, if the parameter is a key that has the client's whole address in it.
fn check_address_key<At>(parameter: &VariableParameter<At>, inputs: &[Input]) -> Option<String> {
    if parameter.name != "key" {
        return None;
    }
    let Input { variable, map, .. } =
        inputs.iter().find(|it| it.is_copied && ADDRESS.contains(&it.variable.as_str()))?;
    let value = parameter.word.split_once('=').map_or("", |(_, value)| value);
    Some(match map {
        Some(map) => format!("expected $throttle_client in place of ${variable} in the map of ${map}"),
        None if value.trim_matches(['$', '{', '}']).eq_ignore_ascii_case(variable) => {
            "expected no key=, which counts each /64, or subnet=32,128 in its place to count each address".into()
        }
        None => format!("expected $throttle_client, which is the /64, in place of ${variable}"),
    })
}

/// Reports the rules in one server's subrequest locations, and collects its other blocks.
fn survey_server<'a, At>(
    server: &'a [AuditedBlock<At>],
    findings: &mut Vec<Finding<'a, At>>,
    reachable: &mut Vec<Reachable<'a, At>>,
) {
    let all_facts = || server.iter().map(|block| &block.facts);
    let error_pages: HashSet<_> = all_facts().flat_map(|it| &it.error_pages).collect();
    let error_targets: Vec<_> = error_pages.iter().map(|uri| Target::of(uri, server)).collect();
    let mut subrequests: Vec<_> = all_facts().flat_map(|it| &it.subrequests).collect();
    subrequests.sort();
    subrequests.dedup();
    let subrequest_targets: Vec<_> = subrequests
        .iter()
        .map(|(directive, uri)| (directive, uri, Target::of(uri, server)))
        .collect();
    let has_rewrite = all_facts().any(|it| it.has_rewrite);

    for block in server {
        let BlockFacts { selector, is_internal, .. } = &block.facts;
        let may_be_error_page = error_targets.iter().any(|target| target.may_be(selector));
        let mut is_for_subrequests = false;
        if let Some((directive, uri, _)) = subrequest_targets.iter().find(|it| it.2.is(selector)) {
            let is_for_that_uri = *uri != "/"
                && matches!(selector, Selector::Exact(path) | Selector::Prefix(path) if path == *uri);
            is_for_subrequests = *is_internal && is_for_that_uri && !may_be_error_page;
            if *is_internal || is_for_that_uri {
                findings.extend(block.named.iter().map(|(name, at)| Finding {
                    severity: severity(is_for_subrequests && !has_rewrite),
                    problem: "subrequests do not meet",
                    token: name,
                    advice: format!(
                        "expected it in the location that has \"{directive} {}\"",
                        uri.escape_debug()
                    ),
                    at,
                }));
            }
        }
        // A server's own block stands for its locations only if it has none.
        if !is_for_subrequests && (*selector != Selector::Server || server.len() == 1) {
            let is_redirect_only = *is_internal || *selector == Selector::Named;
            reachable.push(Reachable { block, is_redirect_only, may_be_error_page });
        }
    }
}

/// Where a URI leads in a server.
enum Target<'a> {
    /// It has variables in it.
    Anywhere,
    /// It is a URL for the client, or a named location, or nothing matches it.
    Nowhere,
    /// An exact location, or else the longest prefix, which a regular expression may override.
    Location(&'a Selector),
}

impl<'a> Target<'a> {
    fn of<At>(uri: &str, server: &'a [AuditedBlock<At>]) -> Self {
        let path = uri.split_once('?').map_or(uri, |(path, _)| path);
        if path.contains('$') && path.starts_with(['/', '$']) {
            return Self::Anywhere;
        }
        let rank = |selector: &Selector| match selector {
            Selector::Exact(exact) if exact == path => Some(usize::MAX),
            Selector::Prefix(prefix) if path.starts_with(prefix) => Some(prefix.len() + 1),
            Selector::Server if path.starts_with('/') => Some(0),
            _ => None,
        };
        let selectors = server.iter().map(|block| &block.facts.selector);
        let best = selectors.filter(|it| rank(it).is_some()).max_by_key(|it| rank(it));
        best.map_or(Self::Nowhere, Self::Location)
    }

    fn is(&self, selector: &Selector) -> bool {
        matches!(self, Self::Location(best) if *best == selector)
    }

    fn may_be(&self, selector: &Selector) -> bool {
        match self {
            Self::Anywhere => true,
            Self::Nowhere => false,
            Self::Location(Selector::Exact(_)) => self.is(selector),
            Self::Location(_) => self.is(selector) || *selector == Selector::Regex,
        }
    }
}

//! The variables that rules and lists read, and the usual slips in writing them.

use super::name::Name;
use super::parameters::Word;
use super::{Config, ConfigError};
use crate::nginx::{Conf, Value};

/// Kept until every module has declared its own.
#[derive(Default)]
pub(super) struct Mentioned {
    variables: Vec<Name>,
    constant_keys: Vec<Name>,
}

impl Config {
    pub(super) fn compile(&mut self, conf: &Conf, word: Word<'_>) -> Result<Value, ConfigError> {
        let advice = "expected a variable's name after each \"$\", as in $name or ${name}";
        let (value, names) = conf.compile(word.value)?.ok_or_else(|| word.invalid(advice))?;
        self.audited.add_parameter(conf, word, &names);
        let used = |name: &str| Name { text: format!("${name}"), origin: conf.origin() };
        self.variables.variables.extend(names.into_iter().map(used));
        Ok(value)
    }

    /// Either slip would give all clients one key.
    pub(super) fn check_key(&mut self, conf: &Conf, word: Word<'_>) -> Result<(), ConfigError> {
        let header = word.value.strip_prefix("$http_").filter(|rest| !rest.contains('$'));
        if header.is_some_and(|header| header.contains('-')) {
            let meant = word.value.replace('-', "_");
            return Err(word.invalid(format!(
                "expected {meant}: a header's dashes are underscores in its variable"
            )));
        } else if !word.has_variable() {
            self.variables
                .constant_keys
                .push(Name { text: word.value.into(), origin: conf.origin() });
        }
        Ok(())
    }

    pub(super) fn check_variables(&self, conf: &Conf) -> Result<(), ConfigError> {
        let mut lists = self.lists.iter().map(|list| &list.scope.name);
        if let Some(name) = lists.find(|name| conf.is_list_variable_taken(&name.text)) {
            let advice = format!("expected no other variable named $throttle_in_{}", name.text);
            return Err(name.error("duplicate variable for list", advice));
        }
        let Mentioned { variables, constant_keys } = &self.variables;
        let is_known = |name: &Name| conf.knows_variable(self, name.text.trim_start_matches('$'));
        if let Some(name) = variables.iter().find(|name| !is_known(name)) {
            let advice =
                "expected one of nginx's, or one that map, set, geo or auth_request_set defines";
            return Err(name.error("unknown variable", advice));
        }
        constant_keys.iter().find(|name| is_known(name)).map_or(Ok(()), |name| {
            Err(name.error(
                "ambiguous key",
                format!("expected ${}, or key=all to count everyone together", name.text),
            ))
        })
    }
}

//! Collects what the [audit](super::audit) needs while nginx reads, and reports its findings.

use std::mem;

use super::audit::{Audit, AuditedBlock, Declaration, Finding, Severity, VariableParameter};
use super::parameters::{Word, name_of};
use super::{Block, ConfigError, Scope, Stage};
use crate::nginx::{Conf, Origin, OtherModules};

#[derive(Default)]
pub(super) struct Audited {
    /// Those of the directive that is being read.
    parameters: Vec<VariableParameter<Origin>>,
    declarations: Vec<Declaration<Origin>>,
    blocks: Vec<AuditedBlock<Origin>>,
}

impl Audited {
    pub fn add_parameter(&mut self, conf: &Conf, word: Word<'_>, variables: &[&str]) {
        self.parameters.push(VariableParameter {
            word: word.whole.into(),
            name: name_of(word.whole).to_ascii_lowercase(),
            variables: variables.iter().map(|name| name.to_ascii_lowercase()).collect(),
            at: conf.origin(),
        });
    }

    /// Adds a rule or list, with the parameters that were added since the last one.
    pub fn declare(&mut self, scope: &Scope, is_list: bool) {
        self.declarations.push(Declaration {
            name: scope.name.text.clone(),
            is_list,
            is_after_auth: scope.stage == Stage::AfterAuth,
            parameters: mem::take(&mut self.parameters),
        });
    }

    /// Adds the block that is being merged.
    pub fn add_block(&mut self, conf: &Conf, other_modules: &OtherModules, block: &Block) {
        let Some(facts) = other_modules.block_facts(conf) else { return };
        let [early, late] = Stage::ALL.map(|stage| {
            block.plan.checks_at(stage).scopes().map(|scope| scope.name.text.clone()).collect()
        });
        let named = block.applied.iter().map(|it| (it.text.clone(), it.origin.clone())).collect();
        self.blocks.push(AuditedBlock { facts, early, late, named });
    }

    /// Prints the warnings, up to the first error.
    pub fn report(self, conf: &Conf, other_modules: &OtherModules) -> Result<(), ConfigError> {
        let audit = Audit {
            blocks: &self.blocks,
            declarations: &self.declarations,
            definition: &|name| other_modules.definition(conf, name),
            has_scripts: other_modules.has_scripts,
        };
        for Finding { severity, problem, token, advice, at } in audit.findings() {
            let message = ConfigError::new(problem, token, advice).at(at);
            match severity {
                Severity::Warning => conf.warn(message),
                Severity::Error => return Err(message),
            }
        }
        Ok(())
    }
}

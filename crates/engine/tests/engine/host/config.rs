//! Reads the inside of an `http` block into a [`Spec`], in the order that nginx does.

use std::path::Path;

use engine::spec::{BlockSpec, ConfigError, DIRECTIVES, Definition, Origin, Source, Spec};

/// A `location`, with the few directives of nginx's own that decide which checkpoints it has.
#[derive(Default)]
pub struct Block {
    pub name: String,
    pub spec: BlockSpec,
    outer: usize,
    /// `return;`
    pub returns: bool,
    /// `auth_request;`
    pub authenticates: bool,
    /// `try_files LOCATION;`, which never finds a file.
    pub try_files: Option<String>,
}

pub struct Config {
    pub spec: Spec,
    /// The `http` block comes first. Unless the text has a `location /`, an empty one comes last.
    pub blocks: Vec<Block>,
}

impl Config {
    /// Files are looked for in `folder`. Every variable exists, unless its name ends in "nowhere"
    /// or it is one of the module's own. A word without a `$` is no variable, but for `remote_addr`.
    pub fn read(text: &str, folder: &Path) -> Result<Self, ConfigError> {
        let mut config = Self { spec: Spec::default(), blocks: vec![Block::default()] };
        let mut current = 0;
        for (line, number) in text.lines().zip(1..) {
            let origin = Origin { file: "test.conf".into(), line: number };
            let source = Source { origin, config_folder: folder.into(), prefix: folder.into() };
            let mut words = Vec::new();
            for word in line.replace(';', " ; ").split_whitespace() {
                match word {
                    ";" => config.read_directive(&words, &source, current)?,
                    "{" => current = config.open_block(words.last().unwrap(), current),
                    "}" => current = config.blocks[current].outer,
                    _ => {
                        words.push(word.trim_matches('"').to_owned());
                        continue;
                    }
                }
                words.clear();
            }
            assert!(words.is_empty(), "line {number} ends in the middle of a directive");
        }
        if config.blocks.iter().all(|block| block.name != "/") {
            config.open_block("/", 0);
        }

        config.spec.close(&mut config.blocks[0].spec)?;
        for index in 1..config.blocks.len() {
            let (before, rest) = config.blocks.split_at_mut(index);
            config.spec.merge(&before[rest[0].outer].spec, &mut rest[0].spec)?;
        }
        // In every test, `auth_request_set` is what fills `$account`.
        let definition = |name: &str| {
            if name == "account" { Definition::AuthRequestSet } else { Definition::Other }
        };
        config.spec.audit(&definition, false, drop)?;
        config.spec.check_variables(|name| {
            let mut used = config.spec.values.iter().flat_map(|value| &value.variables);
            let is_used = used.any(|it| it.eq_ignore_ascii_case(name));
            let is_defined = !name.ends_with("nowhere") && !name.starts_with("throttle_in_");
            is_used && is_defined || name == "remote_addr"
        })?;
        Ok(config)
    }

    fn open_block(&mut self, name: &str, outer: usize) -> usize {
        self.blocks.push(Block { name: name.into(), outer, ..Block::default() });
        self.blocks.len() - 1
    }

    fn read_directive(
        &mut self,
        words: &[String],
        source: &Source,
        block: usize,
    ) -> Result<(), ConfigError> {
        let block = &mut self.blocks[block];
        match words[0].as_str() {
            "return" => block.returns = true,
            "auth_request" => block.authenticates = true,
            "try_files" => block.try_files = Some(words[1].clone()),
            name => {
                let directive = DIRECTIVES.iter().find(|it| it.name() == name).expect(name);
                let arguments: Vec<_> = words[1..].iter().map(String::as_bytes).collect();
                let read = self.spec.read(directive, &arguments, source, &mut block.spec);
                read.map_err(|error| error.at(&source.origin))?;
            }
        }
        Ok(())
    }
}

//! Checks at build time that the Rust bindings lay out nginx's structs as the C compiler does.
//!
//! It covers every named `ngx_` struct and union in the bindings, so there is no list to keep: the
//! size, the alignment, each field's offset, and the bits that each bit-field accessor touches.
//! A generated C program measures these. The result is Rust source with a constant assertion for
//! each, so a crate that includes it does not compile if the bindings are wrong.

mod bindings;

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use bindings::{Accessor, Struct};

pub type Error = Box<dyn std::error::Error>;

/// Defines the macros that [`comparisons`] uses.
const PROBE_MACROS: &str = include_str!("probe.h");

/// One number that Rust and C must agree on, with the expression for it in each language.
struct Comparison {
    subject: String,
    rust: String,
    c: String,
}

/// Returns the assertions for `bindings`, to be compiled where the bindings' names are in scope.
///
/// `includes` is C source that declares the structs, and `compiler` returns a command with
/// the options that it needs. The probe is built and run in the folder `scratch`.
pub fn assertions(
    bindings: &str,
    includes: &str,
    compiler: impl Fn() -> Command,
    scratch: &Path,
) -> Result<String, Error> {
    let structs = bindings::read(bindings)?;
    if structs.is_empty() {
        return Err("the bindings have none of nginx's structs".into());
    }
    let (file, program) = (scratch.join("layout-probe.c"), scratch.join("layout-probe"));
    fs::write(&file, includes)?;
    let headers = output_of(compiler().arg("-E").arg(&file))?;
    let c_types = tagged_types(&headers);
    let groups: Vec<_> = structs
        .iter()
        .map(|(name, layout)| comparisons(name, c_types.get(name).unwrap_or(name), layout))
        .collect();

    let mut probe = format!("{includes}\n{PROBE_MACROS}\nint main(void) {{\n");
    for comparison in groups.iter().flatten() {
        writeln!(probe, "    PRINT({});", comparison.c)?;
    }
    probe.push_str("    return 0;\n}\n");
    fs::write(&file, probe)?;
    // Optimising thousands of calls would take seconds, and change no layout.
    output_of(compiler().args(["-O0", "-w"]).arg(&file).arg("-o").arg(&program))?;
    let printed = output_of(&mut Command::new(program))?;

    // One constant for each struct, so that only its first difference is reported.
    let mut measured = printed.lines();
    let mut source = String::new();
    for group in groups {
        source.push_str("const _: () = {\n");
        for Comparison { subject, rust, .. } in group {
            let value = measured.next().ok_or("the layout probe printed too few lines")?;
            let message = format!("the Rust bindings are wrong: {subject} is {value} in C");
            writeln!(source, "    assert!({rust} == {value}, {message:?});")?;
        }
        source.push_str("};\n");
    }
    Ok(source)
}

/// Maps each tag in preprocessed C to its type, as `ngx_pool_s` to `struct ngx_pool_s`.
/// bindgen names a type by its tag, or by its typedef if it has no tag.
fn tagged_types(source: &str) -> HashMap<String, String> {
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '{';
    let source = source.replace('{', " { ");
    let words: Vec<_> = source.split(is_separator).filter(|word| !word.is_empty()).collect();
    let mut types = HashMap::new();
    for window in words.windows(3) {
        if let [keyword @ ("struct" | "union"), tag, "{"] = window {
            types.insert(tag.to_string(), format!("{keyword} {tag}"));
        }
    }
    types
}

fn comparisons(name: &str, c_type: &str, layout: &Struct) -> Vec<Comparison> {
    let mut all = Vec::new();
    for Accessor { bit_field, unit, offset, width } in &layout.accessors {
        let member = c_name(bit_field);
        all.push(Comparison {
            subject: format!("the first bit of {name}.{member}"),
            rust: format!("core::mem::offset_of!({name}, {unit}) * 8 + {offset}"),
            c: format!("FIRST_BIT({c_type}, {member})"),
        });
        all.push(Comparison {
            subject: format!("the width of {name}.{member}"),
            rust: width.to_string(),
            c: format!("WIDTH({c_type}, {member})"),
        });
    }
    // The four accessors of a bit-field normally say the same.
    let mut seen = HashSet::new();
    all.retain(|it| seen.insert((it.rust.clone(), it.c.clone())));

    for field in &layout.fields {
        let member = c_name(field);
        all.push(Comparison {
            subject: format!("the offset of {name}.{member}"),
            rust: format!("core::mem::offset_of!({name}, {field})"),
            c: format!("offsetof({c_type}, {member})"),
        });
    }
    all.push(Comparison {
        subject: format!("the size of {name}"),
        rust: format!("size_of::<{name}>()"),
        c: format!("sizeof({c_type})"),
    });
    all.push(Comparison {
        subject: format!("the alignment of {name}"),
        rust: format!("align_of::<{name}>()"),
        c: format!("__alignof__({c_type})"),
    });
    all
}

/// Removes the underscore that bindgen adds to a name that Rust reserves, such as `type`.
fn c_name(rust_name: &str) -> &str {
    rust_name.strip_suffix('_').unwrap_or(rust_name)
}

/// Runs a command, and returns what it prints.
fn output_of(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} failed with {}:\n{errors}", output.status).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

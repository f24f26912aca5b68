//! The assertions compile for bindings that agree with the C compiler, and for no others.

use std::fs;
use std::process::Command;

/// The bit-fields start two bytes past a four-byte boundary, as a request's do.
const HEADER: &str = "
struct ngx_sample_s { void *type; unsigned short port; unsigned count:16; unsigned sent:1; int last; };
typedef struct { int number; } ngx_untagged;
typedef struct ngx_opaque_s ngx_opaque_t;
";

const BINDINGS: &str = "
pub struct Unit<const N: usize>([u8; N]);
impl<const N: usize> Unit<N> {
    fn get<const OFFSET: usize, const WIDTH: u8>(&self) -> u32 { 0 }
    fn set<const OFFSET: usize, const WIDTH: u8>(&mut self, _: u32) {}
}
#[repr(C)]
pub struct ngx_untagged { number: i32 }
#[repr(C)]
pub struct ngx_opaque_s { _unused: [u8; 0] }
#[repr(C)]
pub struct ngx_sample_s { type_: usize, port: u16, _bitfield_1: Unit<3>, last: i32 }
impl ngx_sample_s {
    fn count(&self) -> u32 { self._bitfield_1.get::<0usize, 16u8>() }
    fn sent(&self) -> u32 { self._bitfield_1.get::<16usize, 1u8>() }
    fn set_sent(&mut self, val: u32) { self._bitfield_1.set::<16usize, 1u8>(val) }
}
";

/// Compiles the bindings with their assertions. The error is what the check or rustc printed.
fn check(bindings: &str) -> Result<(), layout::Error> {
    let folder = tempfile::tempdir()?;
    let assertions = layout::assertions(bindings, HEADER, || Command::new("cc"), folder.path())?;
    fs::write(folder.path().join("checked.rs"), format!("{bindings}{assertions}"))?;
    let output = Command::new("rustc")
        .args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "checked.rs"])
        .current_dir(folder.path())
        .output()?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr)?.into()) }
}

#[test]
fn right_bindings_compile() {
    check(BINDINGS).unwrap();
}

#[test]
fn each_kind_of_mistake_fails_and_is_named() {
    let mistakes = [
        ("get::<16usize", "get::<0usize", "the first bit of ngx_sample_s.sent is 96 in C"),
        ("set::<16usize", "set::<17usize", "the first bit of ngx_sample_s.sent is 96 in C"),
        ("16u8", "15u8", "the width of ngx_sample_s.count is 16 in C"),
        ("port: u16", "port: u32", "the first bit of ngx_sample_s.count is 80 in C"),
        ("Unit<3>", "Unit<7>", "the offset of ngx_sample_s.last is 16 in C"),
        ("last: i32", "last: [i32; 3]", "the size of ngx_sample_s is 24 in C"),
        ("get::<0usize, 16u8>()", "get()", "cannot tell which bits ngx_sample_s::count touches"),
        ("ngx_", "other_", "the bindings have none of nginx's structs"),
    ];
    for (right, wrong, expected) in mistakes {
        let error = check(&BINDINGS.replace(right, wrong)).unwrap_err().to_string();
        assert!(error.contains(expected), "{wrong}: {error}");
    }
}

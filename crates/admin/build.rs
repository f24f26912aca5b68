//! The dashboard is compiled in, and a new file must be too.

fn main() {
    println!("cargo::rerun-if-changed=dashboard");
}

//! Tells the compiler which features nginx was configured with, as `cfg(ngx_feature = "...")`, and
//! writes the assertions that hold the bindings to the C compiler's layout.

use std::path::PathBuf;
use std::{env, fs};

/// The headers that nginx-sys generates its bindings from.
const INCLUDES: &str = "
#include <ngx_config.h>
#include <ngx_core.h>
#include <ngx_http.h>
#if __has_include(<ngx_stream.h>)
#include <ngx_stream.h>
#endif
";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");

    let known = from_nginx("FEATURES_CHECK");
    println!("cargo::rustc-check-cfg=cfg(ngx_feature, values({known}))");
    for feature in from_nginx("FEATURES").split(',') {
        println!("cargo::rustc-cfg=ngx_feature=\"{feature}\"");
    }

    if let Err(error) = write_layout_assertions() {
        eprintln!("cannot compare nginx's Rust bindings with the C compiler's layout: {error}");
        std::process::exit(1);
    }
}

/// A value that the build script of nginx-sys has published.
fn from_nginx(name: &str) -> String {
    env::var(format!("DEP_NGINX_{name}")).unwrap_or_default()
}

/// Writes the file that `src/ffi/layout.rs` includes.
fn write_layout_assertions() -> Result<(), layout::Error> {
    let path = env::var("DEP_NGINX_BINDINGS")
        .map_err(|_| "nginx-sys was not built with the patch in crates/bindgen")?;
    println!("cargo::rerun-if-changed={path}");

    let mut build = cc::Build::new();
    build.includes(env::split_paths(&from_nginx("INCLUDE")));
    for definition in definitions() {
        build.flag(format!("-D{definition}"));
    }
    let tool = build.try_get_compiler()?;
    let compiler = || tool.to_command();

    let folder = PathBuf::from(env::var("OUT_DIR")?);
    let assertions = layout::assertions(&fs::read_to_string(path)?, INCLUDES, compiler, &folder)?;
    Ok(fs::write(folder.join("layout.rs"), assertions)?)
}

/// The macros that nginx is compiled with, as `NAME` or `NAME=VALUE`.
fn definitions() -> Vec<String> {
    // nginx-sys 0.5.0 means to publish `CFLAGS`, but a missing colon makes it `METADATA`.
    let flags = from_nginx("CFLAGS") + from_nginx("METADATA").trim_start_matches("cflags=");
    // A value may have spaces of its own.
    format!(" {flags}").split(" -D").skip(1).map(String::from).collect()
}

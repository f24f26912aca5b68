//! Tells the compiler which nginx this build is for, since structures differ between them.

use std::env;

fn main() {
    let from_nginx = |name| env::var(format!("DEP_NGINX_{name}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");

    let known = from_nginx("FEATURES_CHECK");
    println!("cargo::rustc-check-cfg=cfg(ngx_feature, values({known}))");
    for feature in from_nginx("FEATURES").split(',') {
        println!("cargo::rustc-cfg=ngx_feature=\"{feature}\"");
    }

    // From 1.23.0, headers of one name are linked through a `next` field.
    println!("cargo::rustc-check-cfg=cfg(nginx1_23_0)");
    let version = from_nginx("VERSION_NUMBER").parse::<u32>();
    if version.is_ok_and(|number| number >= 1_023_000) {
        println!("cargo::rustc-cfg=nginx1_23_0");
    }
}

//! Tells the compiler which features nginx was configured with, as `cfg(ngx_feature = "...")`.

use std::env;

fn main() {
    let from_nginx = |name| env::var(format!("DEP_NGINX_{name}")).unwrap_or_default();
    println!("cargo::rerun-if-changed=build.rs");

    let known = from_nginx("FEATURES_CHECK");
    println!("cargo::rustc-check-cfg=cfg(ngx_feature, values({known}))");
    for feature in from_nginx("FEATURES").split(',') {
        println!("cargo::rustc-cfg=ngx_feature=\"{feature}\"");
    }
}

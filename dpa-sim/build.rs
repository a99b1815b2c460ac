//! Compiles the one function that stable Rust cannot define: the variadic `flexio_process_call`.

fn main() {
    println!("cargo::rerun-if-changed=src/capi/variadic.c");
    cc::Build::new()
        .file("src/capi/variadic.c")
        .compile("dpa_sim_variadic");
}

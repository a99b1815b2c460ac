//! Compiles what stable Rust cannot define: a variadic function, and a thread that can be cancelled.

fn main() {
    let files = ["src/capi/variadic.c", "src/capi/waiter.c"];
    for file in files {
        println!("cargo::rerun-if-changed={file}");
    }
    cc::Build::new().files(files).compile("dpa_sim_c");
}

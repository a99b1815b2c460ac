//! Compiles the device crate for the DPA, into `OUT_DIR`.

fn main() -> Result<(), dpa_build::Error> {
    dpa_build::Build::at("../device").run_in_build_script()?;
    Ok(())
}

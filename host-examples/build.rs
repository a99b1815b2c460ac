//! Builds the device halves into `OUT_DIR`.

fn main() -> anyhow::Result<()> {
    dpa_build::Build::package("device-examples").run_in_build_script()?;
    Ok(())
}

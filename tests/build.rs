//! Builds the examples and the tests' own device programs into `OUT_DIR`.

use dpa_build::Build;

fn main() -> anyhow::Result<()> {
    Build::at("../device-examples").run_in_build_script()?;
    // Some of these are faulty on purpose.
    Build::at("device").allow_faults().run_in_build_script()?;
    Ok(())
}

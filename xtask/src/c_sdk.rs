//! `build-c-sdk`: all that a FlexIO program's own build needs, in one directory.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use dpa_build::{Build, LINKER_SCRIPT};
use xshell::Shell;

const DOCA_PREFIX: &str = "/opt/mellanox";

/// Its paths are relative to the `.pc` file, so the SDK can be moved. The rpath also makes programs
/// load the simulator's libibverbs.
const PKG_CONFIG: &str = "\
prefix=${pcfiledir}/../..
includedir=${prefix}/include
libdir=${prefix}/lib

Name: libflexio
Description: FlexIO on a simulated card
Version: 25.01.2608
Cflags: -I${includedir} -DFLEXIO_ALLOW_EXPERIMENTAL_API
Libs: -L${libdir} -Wl,-rpath,${libdir} -lflexio
";

/// Other `args` than `--install` go to `cargo build`.
pub(crate) fn build(sh: &Shell, args: &[String]) -> Result<()> {
    let (mut prefix, mut cargo_args) = (None, vec!["--package=dpacc".to_owned()]);
    for arg in args {
        match arg.strip_prefix("--install=") {
            Some(directory) => prefix = Some(PathBuf::from(directory)),
            None if arg == "--install" => prefix = Some(DOCA_PREFIX.into()),
            None => cargo_args.push(arg.clone()),
        }
    }

    let (root, sdk) = (
        crate::workspace_root(),
        crate::target_directory(sh)?.join("c-sdk"),
    );
    // There is no `libibverbs.so`, so a program links against the system's, with all its functions.
    for file in crate::sim_libs::compile(sh, &cargo_args)? {
        let name = file.file_name().context("a file has no name")?;
        let directory = if name == "dpacc" { "bin" } else { "lib" };
        copy(&file, &sdk.join(directory).join(name))?;
    }
    copy(&root.join("c-sdk/cc/include"), &sdk.join("include"))?;
    Build::at(root.join("c-sdk/device")).static_library(&sdk.join("lib/libflexio_dev.a"))?;
    write(&sdk.join("lib/dpa.ld"), LINKER_SCRIPT.as_bytes(), None)?;
    write(
        &sdk.join("lib/pkgconfig/libflexio.pc"),
        PKG_CONFIG.as_bytes(),
        None,
    )?;

    let place = prefix.map_or(Ok(sdk.clone()), |prefix| install(&sdk, &prefix))?;
    println!("{}", place.display());
    Ok(())
}

/// Puts the SDK where DOCA has FlexIO and `dpacc`, and returns its directory.
fn install(sdk: &Path, prefix: &Path) -> Result<PathBuf> {
    let (flexio, tools) = (prefix.join("flexio"), prefix.join("doca/tools"));
    let driver = tools.join("dpacc");
    for path in [&flexio, &driver] {
        ensure!(
            path.symlink_metadata().is_err(),
            "{} exists, and is never overwritten; nothing was installed",
            path.display()
        );
    }
    fs::create_dir_all(&tools).with_context(|| format!("cannot create {}", tools.display()))?;
    copy(sdk, &flexio)?;
    symlink(flexio.canonicalize()?.join("bin/dpacc"), &driver)
        .with_context(|| format!("cannot create {}", driver.display()))?;
    Ok(flexio)
}

/// Copies a file or a directory.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let context = || format!("cannot read {}", from.display());
    if from.is_file() {
        let permissions = from.metadata().with_context(context)?.permissions();
        return write(
            to,
            &fs::read(from).with_context(context)?,
            Some(permissions),
        );
    }
    for entry in fs::read_dir(from).with_context(context)? {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))?;
    }
    Ok(())
}

/// Replaces a file in one step, since a running program may have mapped it. Equal contents are left
/// alone, so that make and meson rebuild nothing.
fn write(path: &Path, bytes: &[u8], permissions: Option<fs::Permissions>) -> Result<()> {
    if fs::read(path).is_ok_and(|old| old == bytes) {
        return Ok(());
    }
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let replace = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&partial, bytes)?;
        permissions.map_or(Ok(()), |it| fs::set_permissions(&partial, it))?;
        fs::rename(&partial, path)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}

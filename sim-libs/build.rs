//! Builds the libraries that programs name, into `$OUT_DIR/lib`.
//!
//! They are generated C, since a Rust library can give its symbols no versions. Each function only
//! passes its arguments on to `libdpasim.so`, so they share one simulator.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use flexio_sys::Library;
use flexio_sys::describe::{FUNCTIONS, Function, Type};

const CORE: &str = "libdpasim.so";
/// These calls wait for another thread. The simulator returns `EDEADLK` instead, since waiting under its
/// lock would stop the card.
const BLOCKING: [&str; 2] = ["rdma_get_cm_event", "rdma_destroy_id"];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=src/flexio.c");
    println!("cargo::rerun-if-changed=unsupported.txt");
    // The simulator has threads, so it must outlast a `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,{CORE}");

    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    fs::create_dir_all(out.join("lib"))?;
    // The real libdpasim.so is built after this script runs. This placeholder only gives the linker its soname.
    let core = out.join(CORE);
    link(&out, &core, "", "", &[])?;

    let path = |library: Library| out.join("lib").join(library.soname());
    let (verbs, mlx5) = (path(Library::Ibverbs), path(Library::Mlx5));
    // A program does not start unless every version that it was linked to exists.
    let verbs_versions = versions(Library::Ibverbs, "IBVERBS", 16);
    link(
        &out,
        &verbs,
        &functions(Library::Ibverbs),
        &verbs_versions,
        &[&core],
    )?;
    let mlx5_versions = versions(Library::Mlx5, "MLX5", 27);
    link(
        &out,
        &mlx5,
        &functions(Library::Mlx5),
        &mlx5_versions,
        &[&core, &verbs],
    )?;
    link(
        &out,
        &path(Library::Rdmacm),
        &functions(Library::Rdmacm),
        &versions(Library::Rdmacm, "RDMACM", 5),
        &[&core, &verbs],
    )?;
    let flexio = functions(Library::Flexio) + include_str!("src/flexio.c");
    link(
        &out,
        &path(Library::Flexio),
        &flexio,
        "",
        &[&core, &verbs, &mlx5],
    )
}

/// The functions that are simply forwarded. Those that only a newer rdma-core has are left out.
fn forwarded(library: Library) -> impl Iterator<Item = &'static Function> {
    let is_there = move |it: &Function| match library {
        Library::Mlx5 => !it.optional,
        _ => unsupported(library).all(|other| other.name != it.name),
    };
    let is_plain = move |it: &&Function| it.library == library && is_there(it) && !it.variadic;
    FUNCTIONS.iter().filter(is_plain)
}

/// A line of `unsupported.txt`.
struct Unsupported {
    name: &'static str,
    version: &'static str,
    returns_pointer: bool,
}

fn unsupported(library: Library) -> impl Iterator<Item = Unsupported> {
    let parse = |line: &'static str| {
        let (name, version) = line.split_once('@').unwrap_or((line, ""));
        Unsupported {
            name: name.trim_start_matches('*'),
            version,
            returns_pointer: name.starts_with('*'),
        }
    };
    let library_of = |it: &Unsupported| match it.version.split('_').next() {
        Some("IBVERBS") => Library::Ibverbs,
        Some("MLX5") => Library::Mlx5,
        Some("RDMACM") => Library::Rdmacm,
        _ => Library::Flexio,
    };
    let lines = include_str!("unsupported.txt").lines();
    lines
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(parse)
        .filter(move |it| library_of(it) == library)
}

fn functions(library: Library) -> String {
    forwarders(library) + &failing_stubs(library)
}

fn forwarders(library: Library) -> String {
    let forwarder = |function: &Function| {
        let (name, returns) = (function.name, c_type(function.returns));
        let numbered = || function.parameters.iter().enumerate();
        let arguments = Vec::from_iter(numbered().map(|(index, _)| format!("a{index}"))).join(", ");
        let parameters = numbered().map(|(index, &ty)| format!("{} a{index}", c_type(ty)));
        let parameters = parameters
            .reduce(|a, b| a + ", " + &b)
            .unwrap_or("void".into());
        let verb = if returns == "void" { "" } else { "return " };
        let body = match BLOCKING.contains(&name) {
            true => format!(
                "while (dpasim_{name}({arguments})) if (errno != EDEADLK) return -1; else usleep(1000); return 0;"
            ),
            false => format!("{verb}dpasim_{name}({arguments});"),
        };
        format!(
            "{returns} dpasim_{name}({parameters});\n\
             {returns} {name}({parameters}) {{ {body} }}\n"
        )
    };
    "#include <errno.h>\n#include <stdint.h>\n#include <unistd.h>\n".to_owned()
        + &forwarded(library).map(forwarder).collect::<String>()
}

fn failing_stubs(library: Library) -> String {
    let refuser = |it: Unsupported| {
        let (name, (returns, failure)) = match it.returns_pointer {
            true => (it.name, ("void *", 0)),
            false => (it.name, ("int", -1)),
        };
        format!("{returns} {name}(void) {{ dpasim_refuse(__func__); return {failure}; }}\n")
    };
    "void dpasim_refuse(const char *function);\n".to_owned()
        + &unsupported(library).map(refuser).collect::<String>()
}

fn c_type(ty: Type) -> String {
    match ty {
        Type::Void => "void".into(),
        Type::Pointer(_) => "void *".into(),
        Type::Int { bytes, signed } => {
            format!("{}int{}_t", if signed { "" } else { "u" }, 8 * bytes)
        }
        other => panic!("there is no C spelling for passing {other} by value"),
    }
}

/// A version script with every version from 1.0 to 1.`last`.
fn versions(library: Library, family: &str, last: u32) -> String {
    let every = (0..=last).map(|minor| (format!("{family}_1.{minor}"), String::new()));
    let mut versions: BTreeMap<_, _> = every.collect();
    let present = forwarded(library).map(|it| (it.name, it.version));
    for (name, version) in present.chain(unsupported(library).map(|it| (it.name, it.version))) {
        *versions.entry(version.to_owned()).or_default() += &format!("{name}; ");
    }
    let node = |(version, names)| format!("{version} {{ {names}}};\n");
    versions.into_iter().map(node).collect()
}

/// Makes a library that finds those it `needs` beside itself, ahead of `LD_LIBRARY_PATH`.
fn link(
    scratch: &Path,
    library: &Path,
    source: &str,
    versions: &str,
    needs: &[&Path],
) -> io::Result<()> {
    let soname = library.file_name().expect("it is a file").display();
    let [source_file, script] =
        ["c", "map"].map(|ending| scratch.join(format!("{soname}.{ending}")));
    fs::write(&source_file, source)?;
    let mut command = cc::Build::new().get_compiler().to_command();
    command
        .args(["-shared", "-fPIC", "-o"])
        .args([library, &source_file]);
    command.arg(format!(
        "-Wl,-soname,{soname},--disable-new-dtags,-rpath,$ORIGIN"
    ));
    if !versions.is_empty() {
        fs::write(&script, versions)?;
        command
            .args(["-Xlinker", "--version-script", "-Xlinker"])
            .arg(script);
    }
    let status = command.arg("-Wl,--no-as-needed").args(needs).status()?;
    if !status.success() {
        return Err(io::Error::other(format!(
            "the C compiler failed on {soname}"
        )));
    }
    Ok(())
}

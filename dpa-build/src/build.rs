//! What to build, and the steps of building it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use dpa_image::Image;
use dpa_image::check::{Check, Report};

use crate::cargo::{self, Cargo};
use crate::messages::Messages;
use crate::optimisation::Optimisation;
use crate::output::Output;
use crate::package::{Locator, Package};
use crate::{Chip, Error, discover, dpacc, files, inputs, source_paths, tool};

/// A build of the programs of one device crate.
///
/// ```no_run
/// # fn main() -> Result<(), dpa_build::Error> {
/// let build = dpa_build::Build::at("device").programs(["reflector"]);
/// for program in build.run()? {
///     println!("{}\n{}", program.path.display(), program.report);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Build {
    locator: Locator,
    programs: Vec<String>,
    features: Vec<String>,
    env: Vec<(OsString, OsString)>,
    patches: Vec<(String, PathBuf)>,
    out_dir: Option<PathBuf>,
    target_dir: Option<PathBuf>,
    enforce_checks: bool,
    optimisation: Optimisation,
    offline: bool,
    chip: Chip,
    dpacc: Option<PathBuf>,
}

/// A device program that has been built.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Program {
    /// The name of its `[[bin]]` target.
    pub name: String,
    /// The image, `NAME.elf`, with debug information; or `NAME.dpacc.a`, which holds one.
    pub path: PathBuf,
    /// What the checks found.
    pub report: Report,
}

impl Build {
    /// Builds the crate whose `Cargo.toml` is in `dir`.
    pub fn at(dir: impl Into<PathBuf>) -> Self {
        Self::new(Locator::Directory(dir.into()))
    }

    /// Builds the crate of this name: a member of the current workspace, or else a dependency.
    pub fn package(name: impl Into<String>) -> Self {
        Self::new(Locator::Name(name.into()))
    }

    /// A build for each device crate that `dir` stands for: those in or below it, or else the one
    /// that it is inside, or else all of its workspace. A device crate is one whose programs are `no_std`.
    pub fn discover(dir: impl AsRef<Path>) -> Result<Vec<Self>, Error> {
        let crates = discover::device_crates(dir.as_ref())?.into_iter();
        Ok(crates.map(Self::at).collect())
    }

    /// Narrows `builds` to the programs in `names`, or keeps all their programs if it is empty. Fails
    /// if two crates would write one file. Not a stable interface.
    #[doc(hidden)]
    pub fn select(builds: Vec<Self>, names: &[String]) -> Result<Vec<Self>, Error> {
        let (mut selected, mut known, mut packages) = (Vec::new(), Vec::new(), Vec::new());
        for build in builds {
            let package = Package::find(&build.locator)?;
            let mut chosen = package.program_names();
            chosen.retain(|name| names.is_empty() || names.contains(name));
            if let Some(name) = chosen.iter().find(|name| known.contains(*name)) {
                return Err(Error::AmbiguousProgram { name: name.clone() });
            }
            if !chosen.is_empty() {
                selected.push(build.programs(chosen));
            }
            known.extend(package.program_names());
            packages.push(package.name);
        }
        match names.iter().find(|name| !known.contains(name)) {
            Some(name) => Err(Error::UnknownProgram {
                package: match &packages[..] {
                    [only] => only.clone(),
                    _ => "the workspace".into(),
                },
                name: name.clone(),
                known,
            }),
            None => Ok(selected),
        }
    }

    fn new(locator: Locator) -> Self {
        Self {
            locator,
            programs: Vec::new(),
            features: Vec::new(),
            env: Vec::new(),
            patches: Vec::new(),
            out_dir: None,
            target_dir: None,
            enforce_checks: true,
            optimisation: Optimisation::Full,
            offline: false,
            chip: Chip::default(),
            dpacc: None,
        }
    }

    /// Builds only these programs. With none named, all are built.
    pub fn programs(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.programs.extend(names.into_iter().map(Into::into));
        self
    }

    /// Enables features, beyond each program's `required-features`.
    pub fn features(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.features.extend(names.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable for the device build, as for `env!`.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Takes the registry's crate `name` from `dir`, as `[patch.crates-io]` does. This is for a device
    /// crate outside the workspace, which the workspace's patches do not reach.
    pub fn patch(mut self, name: impl Into<String>, dir: impl Into<PathBuf>) -> Self {
        self.patches.push((name.into(), dir.into()));
        self
    }

    /// Where the images go. By default `OUT_DIR` in a build script, and elsewhere `target/dpa`,
    /// or `target/dpa/debug` if they are [unoptimised](Self::unoptimised).
    pub fn out_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.out_dir = Some(dir.into());
        self
    }

    /// The target directory whose `dpa-build/` holds intermediate files. By default, cargo's.
    pub fn target_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.target_dir = Some(dir.into());
        self
    }

    /// Accepts programs that fail their checks, and prints no warnings about them: for tests that
    /// need faulty programs. Each [`Program::report`] still tells.
    pub fn allow_faults(mut self) -> Self {
        self.enforce_checks = false;
        self
    }

    /// Leaves the crate itself unoptimised, so that a debugger can stop at each of its lines and
    /// show each variable. The programs are then many times slower, and need more stack. One that
    /// would overflow the stack is optimised lightly instead, with a notice.
    pub fn unoptimised(mut self) -> Self {
        self.optimisation = Optimisation::None;
        self
    }

    /// Fetches nothing, as with cargo's `--offline`.
    pub fn offline(mut self) -> Self {
        self.offline = true;
        self
    }

    /// Marks the programs for `chip`, and uses every instruction that it has. By default they run
    /// on every chip; those for a ConnectX-8 run on no other.
    pub fn chip(mut self, chip: Chip) -> Self {
        self.chip = chip;
        self
    }

    /// Also links each program with NVIDIA's `dpacc`, whose path this is, and returns the result,
    /// `NAME.dpacc.a`, which `dpa-image` reads as it does an ELF file. This is for firmware that
    /// refuses other images, and has never been run with the real `dpacc`.
    pub fn link_with_dpacc(mut self, dpacc: impl Into<PathBuf>) -> Self {
        self.dpacc = Some(dpacc.into());
        self
    }

    /// The names of all the crate's programs, in order. Nothing is built.
    pub fn available_programs(&self) -> Result<Vec<String>, Error> {
        Ok(Package::find(&self.locator)?.program_names())
    }

    /// Builds and checks the programs, and returns them in order of name. Beside each image it writes
    /// `NAME.gdb`, a script that tells gdb where the sources are.
    pub fn run(&self) -> Result<Vec<Program>, Error> {
        let package = Package::find(&self.locator)?;
        let cargo = self.lock(&package, Output::Terminal)?;
        Ok(self.build(&package, &cargo)?.0)
    }

    /// As [`run`](Self::run), and tells cargo of warnings and of every file and variable to watch.
    pub fn run_in_build_script(&self) -> Result<Vec<Program>, Error> {
        let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or(Error::NotInBuildScript)?);
        let target_dir = cargo::target_dir_of(&out_dir, &env::var("TARGET").unwrap_or_default());
        let mut build = self.clone();
        build.target_dir.get_or_insert(target_dir.to_owned());
        build.out_dir.get_or_insert(out_dir.clone());

        let package = Package::find(&self.locator)?;
        inputs::hiding_lock_file_update(&package.lock_file(), &out_dir, || {
            let cargo = build.lock(&package, Output::BuildScript)?;
            let (programs, messages) = build.build(&package, &cargo)?;
            inputs::declare(&cargo, &package, &messages, &out_dir)?;
            Ok(programs)
        })
    }

    /// Runs clippy on the programs and the workspace crates they use, as compiled for the device.
    /// Any warning is an error.
    pub fn clippy(&self) -> Result<(), Error> {
        let package = Package::find(&self.locator)?;
        let cargo = self.lock(&package, Output::Terminal)?;
        for selection in package.selections(&self.programs)? {
            let mut clippy = self.command(&cargo, "clippy", &package);
            tool::output(clippy.args(selection).args(["--", "--deny=warnings"]))?;
        }
        Ok(())
    }

    /// Builds the crate's library as an archive that C can link, at `path`. Its symbols are weak, so
    /// that a program may bring its own `strcmp`. Not a stable interface.
    #[doc(hidden)]
    pub fn static_library(&self, path: &Path) -> Result<(), Error> {
        let package = Package::find(&self.locator)?;
        let cargo = self.lock(&package, Output::Terminal)?;
        let mut rustc = self.command(&cargo, "rustc", &package);
        let mut messages = Messages::default();
        messages.collect(
            rustc.args(["--lib", "--crate-type=staticlib"]),
            cargo.output,
        )?;
        let built = messages
            .artifacts
            .iter()
            .flat_map(|artifact| &artifact.filenames);
        let weakened = cargo.dir.join("weakened.a");
        tool::output(
            Command::new(tool::bundled("rust-objcopy")?)
                // An older linker may not know the extension names that the attributes use.
                .args(["--weaken", "--remove-section=.riscv.attributes"])
                .args(built.filter(|file| file.extension() == Some("a")))
                .arg(&weakened),
        )?;
        files::write(path, &files::read(&weakened)?)
    }

    /// Waits for the device target directory. This may run cargo, and so write `Cargo.lock`.
    fn lock(&self, package: &Package, output: Output) -> Result<Cargo, Error> {
        let target_dir = self.outer_target_dir(package)?;
        Cargo::lock(&target_dir, package, &self.patches, output, self.offline)
    }

    /// Returns the programs, and what cargo reported as it built them.
    fn build(&self, package: &Package, cargo: &Cargo) -> Result<(Vec<Program>, Messages), Error> {
        let out_dir = match (&self.out_dir, self.optimisation) {
            (Some(dir), _) => dir.clone(),
            (None, Optimisation::Full) => self.outer_target_dir(package)?.join("dpa"),
            (None, _) => self.outer_target_dir(package)?.join("dpa/debug"),
        };
        let dpacc = self.dpacc.as_deref().map(dpacc::find).transpose()?;

        let mut messages = Messages::default();
        let images = self.compile(package, cargo, &mut messages)?;
        let gdb_script =
            source_paths::gdb_script(&package.workspace_root, &cargo.rust_src, &messages);
        let mut programs = Vec::new();
        for (name, mut image) in images {
            let mut build = self.clone();
            build.programs = vec![name.clone()];
            if self.optimisation == Optimisation::None && self.overflows_stack(&image) {
                cargo.output.notify(&format!(
                    "{name}: unoptimised, it would overflow the stack, so it is optimised lightly; gdb may miss some variables"
                ));
                build.optimisation = Optimisation::Light;
                image = build.compile(package, cargo, &mut messages)?.remove(0).1;
            }
            let path = out_dir.join(format!("{name}.elf"));
            let mut program = self.install(&name, &image, image.bytes(), path)?;
            files::write(&out_dir.join(format!("{name}.gdb")), gdb_script.as_bytes())?;
            if let Some(dpacc) = &dpacc {
                let link = dpacc::Link {
                    dpacc,
                    dir: cargo.dir.join("dpacc").join(&name),
                    chip: self.chip,
                    program: &program,
                };
                let archive = link.run(&build.compile_object(cargo, package, &name)?)?;
                let (image, bytes) = (files::read_image(&archive)?, files::read(&archive)?);
                let path = out_dir.join(format!("{name}.dpacc.a"));
                program = self.install(&name, &image, &bytes, path)?;
            }
            programs.push(program);
        }
        programs.sort_by(|a, b| a.name.cmp(&b.name));
        for Program { name, report, .. } in programs.iter().filter(|_| self.enforce_checks) {
            report
                .warnings()
                .for_each(|warning| cargo.output.notify(&format!("{name}: {}", warning.message)));
        }
        Ok((programs, messages))
    }

    /// Runs cargo, and returns each program's name and image.
    fn compile(
        &self,
        package: &Package,
        cargo: &Cargo,
        messages: &mut Messages,
    ) -> Result<Vec<(String, Image)>, Error> {
        let earlier = messages.artifacts.len();
        for selection in package.selections(&self.programs)? {
            let mut build = self.command(cargo, "build", package);
            messages.collect(build.args(selection), cargo.output)?;
        }
        let mut images = Vec::new();
        for artifact in &messages.artifacts[earlier..] {
            if let Some(executable) = &artifact.executable {
                let image = files::read_image(executable.as_ref())?.marked_for(self.chip.model());
                images.push((artifact.target.name.clone(), image));
            }
        }
        Ok(images)
    }

    fn overflows_stack(&self, image: &Image) -> bool {
        let report = image.check_for(self.chip, &[]);
        report.errors().any(|error| error.check == Check::Stack)
    }

    /// Compiles one program to a single object, which holds all but the compiler's own routines.
    fn compile_object(
        &self,
        cargo: &Cargo,
        package: &Package,
        name: &str,
    ) -> Result<PathBuf, Error> {
        // Cargo does not track this file, and would not rewrite it for a build that it finds fresh.
        // So each combination of settings has its own.
        let variant = files::fingerprint(&(
            &package.manifest,
            &self.features,
            self.optimisation,
            self.chip,
        ));
        let object = cargo.dir.join(format!("{name}-{variant}.o"));
        let mut emit = OsString::from("--emit=obj=");
        emit.push(&object);
        let selection = package.selections(&[name.to_owned()])?.concat();
        tool::output(
            self.command(cargo, "rustc", package)
                .args(selection)
                .arg("--")
                .arg(emit),
        )?;
        Ok(object)
    }

    /// Checks a linked program, and writes the `file` that holds it to `path`.
    fn install(
        &self,
        name: &str,
        image: &Image,
        file: &[u8],
        path: PathBuf,
    ) -> Result<Program, Error> {
        let report = image.check_for(self.chip, &[]);
        let name = name.to_owned();
        if self.enforce_checks && !report.passed() {
            files::remove(&path)?;
            return Err(Error::Check {
                name,
                report: Box::new(report),
            });
        }
        files::write(&path, file)?;
        Ok(Program { name, path, report })
    }

    fn outer_target_dir(&self, package: &Package) -> Result<PathBuf, Error> {
        let dir = self.target_dir.as_ref().unwrap_or(&package.target_dir);
        std::path::absolute(dir).map_err(Error::io("find", dir))
    }

    fn command(&self, cargo: &Cargo, subcommand: &str, package: &Package) -> Command {
        let mut command = cargo.command(subcommand, self.chip);
        command.args(
            self.features
                .iter()
                .map(|name| format!("--features={name}")),
        );
        command.args(self.optimisation.arguments(&package.name));
        command.envs(self.env.iter().cloned());
        command
    }
}

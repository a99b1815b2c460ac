//! Runs a test in a process of its own, since loaded libraries and the search path are per process.

use std::path::{Path, PathBuf};
use std::process::Command;

use flexio_sys::Library;
use flexio_sys::describe::{FUNCTIONS, Function};

const DIRECTORY: &str = "FLEXIO_SYS_TEST_DIRECTORY";

/// A temporary directory that is the child's library search path.
pub(crate) struct Sandbox {
    pub(crate) directory: PathBuf,
    pub(crate) child: Command,
}

/// Calls `prepare`, then runs the current test again in a child, where it calls `check` instead.
pub(crate) fn sandboxed(prepare: impl FnOnce(&mut Sandbox), check: impl FnOnce(&Path)) {
    if let Some(directory) = std::env::var_os(DIRECTORY) {
        return check(directory.as_ref());
    }
    let directory = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args([
        "--exact",
        "--include-ignored",
        std::thread::current().name().unwrap(),
    ]);
    child
        .env(DIRECTORY, directory.path())
        .env("LD_LIBRARY_PATH", directory.path())
        .env_remove("FLEXIO_LIBRARY");
    let mut sandbox = Sandbox {
        directory: directory.path().into(),
        child,
    };
    prepare(&mut sandbox);
    let output = sandbox.child.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        report.contains("ok. 1 passed"),
        "{}\n{report}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
}

impl Sandbox {
    /// Builds a shared library from C source.
    pub(crate) fn compile(&self, file: &str, source: &str) -> PathBuf {
        let (c, library) = (self.directory.join("stub.c"), self.directory.join(file));
        std::fs::write(&c, source).unwrap();
        let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
        assert!(
            cc.args(["-shared", "-fPIC", "-o"])
                .args([&library, &c])
                .status()
                .unwrap()
                .success()
        );
        library
    }

    /// Builds `library` with only its required functions.
    pub(crate) fn stub(&self, library: Library) -> PathBuf {
        self.compile(
            library.soname(),
            &stubs(library, |function| !function.optional),
        )
    }

    /// Builds both libraries of rdma-core.
    pub(crate) fn stub_rdma_core(&self) {
        self.stub(Library::Ibverbs);
        self.stub(Library::Mlx5);
    }
}

/// C functions that each return their own name.
pub(crate) fn stubs(library: Library, keep: impl Fn(&Function) -> bool) -> String {
    let functions = FUNCTIONS
        .iter()
        .filter(|function| function.library == library && keep(function));
    functions
        .map(|Function { name, .. }| format!("const char *{name}(void) {{ return \"{name}\"; }}\n"))
        .collect()
}

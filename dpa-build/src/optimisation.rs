//! How far the device crate itself is optimised. Its dependencies always are, fully.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Optimisation {
    Full,
    /// For a debug build that would overflow the stack. Lines and calls stay, but some variables go.
    Light,
    /// For a debugger: every line and variable stays.
    None,
}

impl Optimisation {
    /// Cargo's arguments that override the profile for `package`.
    pub(crate) fn arguments(self, package: &str) -> Vec<String> {
        let rustflags = match self {
            Self::Full => return Vec::new(),
            Self::Light => "'-Zinline-llvm=no', '-Zinline-mir=no'",
            // Plain level 0 never reuses a stack slot, and still obeys `#[inline(always)]`, so one
            // frame would hold the variables of most of the runtime. This is level 1 without its
            // passes: nothing is inlined or removed, but registers are allocated and slots shared.
            Self::None => "'-Cno-prepopulate-passes', '-Zmir-opt-level=1'",
        };
        let profile = format!("--config=profile.dpa.package.{package}");
        vec![
            // The level that the crate's build script sees, and uses for C.
            format!("{profile}.opt-level=0"),
            format!("{profile}.rustflags=['-Copt-level=1', {rustflags}]"),
        ]
    }
}

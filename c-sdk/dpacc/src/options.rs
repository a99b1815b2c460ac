//! The command line, as the build scripts of FlexIO programs write it.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::{CommandFactory, Parser};
use dpa_image::Chip;

/// Build scripts parse this version. It is that of the `dpacc` release whose macros we define.
const VERSION: &str = "version 2.2.0.0";

/// Compiles C for the DPA into an archive that a host program links.
///
/// It stands in for NVIDIA's dpacc, and runs clang and LLD. A long option takes one dash or two.
/// A LIST is split at commas and at spaces.
#[derive(Parser)]
#[command(name = "dpacc", version = VERSION, args_override_self = true)]
pub(crate) struct Options {
    /// C files and objects made with --compile, or one image NAME.elf that is linked already
    #[arg(required = true)]
    pub(crate) inputs: Vec<PathBuf>,
    /// The archive or object to write; with --gen-libs, the start of both names
    #[arg(short, long, value_name = "FILE")]
    output_file: Option<PathBuf>,
    /// Compiles the host's stub
    #[arg(long, value_name = "CC")]
    pub(crate) hostcc: Option<String>,
    /// Options for the host's compiler
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    pub(crate) hostcc_options: Vec<String>,
    /// Options for compiling device code
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    pub(crate) devicecc_options: Vec<String>,
    /// Options for linking device code
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    pub(crate) devicelink_options: Vec<String>,
    /// -L and -l options for linking device code
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    pub(crate) device_libs: Vec<String>,
    /// A directory of headers for device code
    #[arg(short = 'I', long, value_name = "DIR")]
    pub(crate) common_include_path: Vec<PathBuf>,
    /// The app's name, and that of the variable that points to it
    #[arg(long, value_name = "NAME", default_value = "__dpa_a_out", value_parser = identifier)]
    pub(crate) app_name: String,
    /// From nv-dpa-bf3 (the default), nv-dpa-cx7 and nv-dpa-cx8
    #[arg(long, value_name = "LIST", value_parser = chips)]
    mcpu: Vec<Chips>,
    /// Makes a library: FILE_device.a and FILE_host.a
    #[arg(long)]
    pub(crate) gen_libs: bool,
    /// Makes an object of one C file
    #[arg(short, long, conflicts_with = "gen_libs")]
    pub(crate) compile: bool,
    /// Optimises across files and libraries
    #[arg(long)]
    pub(crate) flto: bool,
    /// Only warns of an image that fails its checks
    #[arg(long)]
    pub(crate) allow_faults: bool,
    /// Keeps the intermediate files, the image NAME.elf among them
    #[arg(long)]
    pub(crate) keep: bool,
    /// Keeps them in this directory
    #[arg(long, value_name = "DIR")]
    pub(crate) keep_dir: Option<PathBuf>,
    /// Prints the commands, and runs none
    #[arg(long)]
    pub(crate) dryrun: bool,
    /// Prints the commands as they run
    #[arg(short, long)]
    pub(crate) verbose: bool,
    /// Files of further options
    #[arg(long, alias = "optf", value_name = "FILES", value_delimiter = ',')]
    options_file: Vec<PathBuf>,

    /// Ignored: assembly and software floating point are always allowed
    #[arg(long, aliases = ["disable-asm-checks-nowarn", "enable-soft-float"])]
    disable_asm_checks: bool,
    /// Ignored: the format of process attributes is not known
    #[arg(long, alias = "link-flexio-al", value_name = "FILE")]
    dpa_proc_attr: Option<String>,
}

impl Options {
    pub(crate) fn from_command_line() -> Result<Self> {
        let mut words = with_two_dashes(env::args_os().map(|word| word.display().to_string()));
        // The inputs may be in a file of options.
        let lenient = Self::command().mut_arg("inputs", |inputs| inputs.required(false));
        let given = lenient.get_matches_from(&words);
        for path in given
            .get_many::<PathBuf>("options_file")
            .into_iter()
            .flatten()
        {
            let text = fs::read_to_string(path)
                .with_context(|| format!("cannot read {}", path.display()))?;
            let more = shlex::split(&text)
                .with_context(|| format!("{} has an open quote", path.display()))?;
            words.extend(with_two_dashes(more));
        }
        Ok(Self::parse_from(words))
    }

    pub(crate) fn output(&self) -> PathBuf {
        self.output_file.clone().unwrap_or_else(|| match () {
            () if self.compile => self.inputs[0].with_extension("dpa.o"),
            () if self.gen_libs => "liba".into(),
            () => "a.a".into(),
        })
    }

    /// The chips that were asked for, once each. The first is the one whose code runs on them all.
    pub(crate) fn chips(&self) -> impl Iterator<Item = Chip> {
        let in_order = [Chip::BlueField3, Chip::ConnectX7, Chip::ConnectX8];
        let mut asked = self.mcpu.concat();
        asked.extend(asked.is_empty().then(Chip::default));
        in_order
            .into_iter()
            .filter(move |chip| asked.contains(chip))
    }

    pub(crate) fn common_chip(&self) -> Chip {
        self.chips().next().unwrap_or_default()
    }
}

/// The items of each LIST.
pub(crate) fn items(lists: &[String]) -> impl Iterator<Item = &str> {
    let is_separator = |letter: char| letter == ',' || letter.is_whitespace();
    let items = lists.iter().flat_map(move |list| list.split(is_separator));
    items.filter(|item| !item.is_empty())
}

/// Gives each long option the two dashes that clap wants, and leaves the values of options alone.
fn with_two_dashes(words: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut command = Options::command();
    command.build();
    let mut is_value = false;
    let respell = |word: String| {
        if std::mem::take(&mut is_value) || !word.starts_with('-') {
            return word;
        }
        let bare = word.trim_start_matches('-');
        let name = bare.split('=').next().unwrap_or(bare);
        let is_named = |option: &&clap::Arg| {
            let aliases = option.get_all_aliases().unwrap_or_default();
            option.get_long() == Some(name) || aliases.contains(&name)
        };
        match command.get_arguments().find(is_named) {
            Some(option) => is_value = option.get_action().takes_values() && name == bare,
            // Clap would read an unknown word as a run of short options, and blame the wrong one.
            None if name.len() <= 1 || word.starts_with("-o") || word.starts_with("-I") => {
                return word;
            }
            None => {}
        }
        format!("--{bare}")
    };
    words.into_iter().map(respell).collect()
}

/// A list that clap treats as one value. It would treat a `Vec` as a repeated option.
type Chips = Vec<Chip>;

fn chips(list: &str) -> Result<Chips> {
    let chip = |name: &str| name.strip_prefix("nv-dpa-")?.parse().ok();
    let all: Option<Chips> = items(&[list.to_owned()]).map(chip).collect();
    all.context("it is not nv-dpa-bf3, nv-dpa-cx7 or nv-dpa-cx8")
}

fn identifier(name: &str) -> Result<String> {
    let is_word = name
        .chars()
        .all(|it| it.is_ascii_alphanumeric() || it == '_');
    let starts_well = name.starts_with(|it: char| !it.is_ascii_digit());
    ensure!(is_word && starts_well, "it is not a C identifier");
    Ok(name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Options, clap::Error> {
        Options::try_parse_from(with_two_dashes(shlex::split(line).unwrap()))
    }

    #[test]
    fn the_chips_are_a_list_like_any_other() {
        let chips = |list| {
            parse(&format!("dpacc a.c -mcpu='{list}'"))
                .unwrap()
                .chips()
                .count()
        };
        assert_eq!(
            ["", "nv-dpa-bf3,", "nv-dpa-bf3 nv-dpa-cx7"].map(chips),
            [1, 1, 2]
        );
    }

    #[test]
    fn long_options_take_one_dash_or_two_and_their_value_either_way() {
        let options = parse(
            "dpacc a.c -hostcc=gcc -o out.a --devicecc-options -flto b.c -Iinc -disable-asm-checks-nowarn \
             -devicecc-options='-Wall, -O1,,-DA=b ' -hostcc-options= -mcpu=nv-dpa-cx8,nv-dpa-cx7 --app-name x",
        )
        .unwrap();
        assert_eq!(options.inputs, ["a.c", "b.c"].map(PathBuf::from));
        assert_eq!(
            (options.hostcc.as_deref(), options.flto),
            (Some("gcc"), false)
        );
        assert!(items(&options.devicecc_options).eq(["-flto", "-Wall", "-O1", "-DA=b"]));
        assert_eq!(items(&options.hostcc_options).count(), 0);
        assert_eq!(options.common_include_path, [PathBuf::from("inc")]);
        assert!(options.chips().eq([Chip::ConnectX7, Chip::ConnectX8]));
        assert_eq!(
            (options.output(), &*options.app_name),
            ("out.a".into(), "x")
        );
    }

    #[test]
    fn what_is_not_understood_is_named() {
        for (word, named) in [
            ("-virtual-thing", "--virtual-thing"),
            ("-mcpu=nv-dpa-cx9", "nv-dpa-cx9"),
            ("--app-name=my-app", "not a C identifier"),
        ] {
            let error = parse(&format!("dpacc a.c {word}")).err().unwrap();
            assert!(error.to_string().contains(named), "{error}");
        }
    }
}

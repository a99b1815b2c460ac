//! The C file for the host, which embeds the image and registers it before `main`.

use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use dpa_image::Image;

use crate::entry_points::{EntryPoint, Integer};
use crate::tools::Tools;

/// The part of the stub that is the same for every app. It uses the macros that [`write`] defines.
const REGISTRATION: &str = include_str!("stub.c");

pub(crate) fn write(
    tools: &Tools<'_>,
    image: &Image,
    entry_points: &[EntryPoint],
    path: &Path,
) -> Result<()> {
    let options = tools.options;
    let (container, places) = image.to_container(options.chips());
    let embedded = tools.scratch("container");
    tools.write(&embedded, &container)?;

    let versions = image.versions();
    let mut source = String::from("#include <libflexio/flexio.h>\n\n");
    writeln!(source, "#define APP_NAME {:?}", options.app_name)?;
    // Quoted for the assembler, and then for C.
    writeln!(
        source,
        "#define CONTAINER {:?}",
        format!("{:?}", embedded.display().to_string())
    )?;
    writeln!(
        source,
        "#define OS_VERSION {:#x}",
        versions.os.context("the image names no RTOS interface")?
    )?;
    let libraries = versions
        .device_libraries
        .iter()
        .map(|version| format!("{version:#x},"));
    writeln!(
        source,
        "#define LIBRARY_VERSIONS {}",
        libraries.collect::<String>()
    )?;
    let places = options.chips().zip(places);
    let images = places
        .map(|(chip, place)| format!("{{ {}, {}, {} }},", chip.model(), place.start, place.len()));
    writeln!(source, "#define IMAGES {}", images.collect::<String>())?;

    let mut table = String::new();
    for (
        index,
        EntryPoint {
            name, parameters, ..
        },
    ) in entry_points.iter().enumerate()
    {
        let count = parameters.len();
        let unpack = format!("_dpacc_flexio_dev_arg_unpack_{count}");
        ensure!(
            image.symbol(&unpack).is_some(),
            "the image lacks the library for C; its crate needs `use flexio_dev as _;`"
        );
        // Its C identifier differs from its symbol, which the headers may already declare.
        // It is weak, so that the compiler cannot merge two such empty functions.
        writeln!(
            source,
            "\n__attribute__((weak)) void dpacc_key_{index}(void) __asm__({name:?});"
        )?;
        writeln!(source, "void dpacc_key_{index}(void) {{}}\n")?;
        writeln!(
            source,
            "static void dpacc_pack_{index}(void *words, va_list arguments)\n{{"
        )?;
        for (place, parameter) in parameters.iter().enumerate() {
            writeln!(
                source,
                "\t((int64_t *)words)[{place}] = {};",
                word(*parameter)
            )?;
        }
        writeln!(source, "}}")?;
        write!(
            table,
            "{{ {name:?}, {unpack:?}, dpacc_key_{index}, {}, dpacc_pack_{index} }},",
            8 * count
        )?;
    }
    writeln!(source, "\n#define FUNCTIONS {table}\n\n{REGISTRATION}")?;
    tools.write(path, source.as_bytes())
}

/// The next argument, as a RISC-V register holds it: even an unsigned 32-bit value is sign-extended.
fn word(Integer { bytes, is_signed }: Integer) -> String {
    match bytes {
        8 => "va_arg(arguments, int64_t)".into(),
        4 => "va_arg(arguments, int)".into(),
        _ => {
            let sign = if is_signed { "" } else { "u" };
            format!("({sign}int{}_t)va_arg(arguments, int)", 8 * bytes)
        }
    }
}

//! What is handed to `dpacc`. A script stands in for it, so nothing here shows that it agrees.

use std::fs;
use std::process::Command;

use dpa_build::{Build, Error};
use dpa_image::Image;
use object::{Object, ObjectSection, ObjectSymbol};

use crate::project::Project;

/// Records its arguments and inputs. `link` is the shell code that makes `program.a`.
fn stand_in(project: &Project, link: &str) -> Build {
    let root = project.path("");
    let dpacc = format!(
        r#"#!/bin/sh -e
ROOT='{}'
printf '[%s]' "$@" >> "$ROOT/calls"; echo >> "$ROOT/calls"
if [ "$1" = marker.c ]; then cc -c marker.c -o marker.lib.device.o; exit; fi
cp entries.c "$ROOT"
ar t librust_device.a > "$ROOT/members"
ar p librust_device.a rust.o > "$ROOT/rust.o"
{link}
"#,
        root.display()
    );
    for (name, script) in [
        ("dpacc", &*dpacc),
        ("dpa-ar", "#!/bin/sh\nexec ar \"$@\"\n"),
    ] {
        // Installed by another process: a file that this one had open for writing may be busy.
        project.write("script", script);
        let install = Command::new("install")
            .args(["script", name])
            .current_dir(&root)
            .status();
        assert!(install.unwrap().success());
    }
    project
        .build()
        .programs(["first"])
        .link_with_dpacc(project.path("dpacc"))
}

#[test]
fn dpacc_gets_a_library_of_machine_code_and_entry_points_in_c() {
    let project = Project::new();
    let programs = stand_in(&project, r#"cp "$ROOT/out/first.elf" program.a"#)
        .run()
        .unwrap();
    assert_eq!(programs[0].path, project.path("out/first.dpacc.a"));
    assert_eq!(
        project.read("calls"),
        "[marker.c][-o][marker][--gen-libs][--keep][-mcpu=nv-dpa-bf3][-hostcc=gcc]\n\
         [entries.c][-o][program.a][--device-libs=-L. -lrust_device][--app-name=first]\
         [-mcpu=nv-dpa-bf3][-hostcc=gcc]\n"
    );
    assert_eq!(project.read("members"), "marker.lib.device.o\nrust.o\n");
    let c = project.read("entries.c");
    assert!(c.contains("__dpa_global__ void handle(uint64_t arg) { dpa_rust_handle(arg); }"));
    assert!(c.contains("__dpa_rpc__ uint64_t ask(uint64_t arg) { return dpa_rust_ask(arg); }"));

    let bytes = fs::read(project.path("rust.o")).unwrap();
    let object = object::File::parse(&*bytes).unwrap();
    assert_eq!(object.architecture(), object::Architecture::Riscv64);
    let defines = |name| {
        object
            .symbol_by_name(name)
            .map(|symbol| symbol.is_definition())
    };
    assert_eq!(
        ["dpa_rust_handle", "dpa_rust_ask"].map(defines),
        [Some(true); 2]
    );
    assert_eq!(["handle", "ask", "flexio_hw_rpc"].map(defines), [None; 3]);
    assert_eq!(defines("memset"), Some(false));
    assert_eq!(
        object.section_by_name(".dpa.log").unwrap().data().unwrap(),
        b"\0hi\0"
    );
}

#[test]
fn a_missing_or_failing_dpacc_is_named() {
    let project = Project::new();
    let error = project
        .build()
        .link_with_dpacc("/no/dpacc")
        .run()
        .unwrap_err();
    assert!(
        error.to_string().contains("there is no /no/dpacc"),
        "{error}"
    );

    let error = stand_in(&project, "exit 3").run().unwrap_err();
    assert_eq!(error.to_string(), "dpacc failed (exit status: 3)");

    let drop_manifest =
        r#"LC_ALL=C sed s/dpa.manifest/dpa.dropped_/ "$ROOT/out/first.elf" > program.a"#;
    let error = stand_in(&project, drop_manifest).run().unwrap_err();
    assert!(matches!(error, Error::Dpacc(cause) if cause.ends_with(".dpa.manifest")));
}

/// Links for real, with another LLVM, its own library, and a script that knows nothing of ours.
#[test]
#[ignore = "needs clang and lld"]
fn the_hand_over_links_under_a_foreign_script() {
    let project = Project::new();
    project.write(
        "library.c",
        "int version = 1;
         void flexio_hw_rpc(void) { version++; }
         void *memset(char *to, int byte, unsigned long n) { while (n--) to[n] = byte; return to; }",
    );
    project.write(
        "foreign.ld",
        "SECTIONS {
           . = 0x40000000; .text : { *(.text*) } .rodata : { *(.rodata*) }
           . = 0x80000000; .data : { *(.data* .sdata*) }
         }",
    );
    let link = r#"
CLANG=${CLANG:-$(command -v clang-19 || echo clang)}
$CLANG --target=riscv64-unknown-elf -march=rv64imac -mcmodel=medany -O1 -ffreestanding -Wall -Werror \
  -D__dpa_global__= -D__dpa_rpc__= -nostdlib -fuse-ld=lld -T "$ROOT/foreign.ld" \
  -Wl,--no-rosegment,--gc-sections,-e,handle,-u,ask,-u,flexio_hw_rpc \
  entries.c "$ROOT/library.c" rust.o -o image.elf
printf '.section .dpa_bin_first,"a"\n.incbin "image.elf"\n' | cc -c -x assembler - -o host.o
ar rc program.a host.o"#;
    let program = stand_in(&project, link).run().unwrap().remove(0);
    assert_eq!(program.report.problems, []);
    let handler = &program.report.entry_points[0];
    assert!(
        handler
            .stack
            .chain
            .iter()
            .any(|frame| frame.function == "dpa_rust_handle")
    );

    let image = Image::read(&program.path).unwrap();
    let log = image.section(".dpa.log").unwrap();
    assert_eq!((log.address, log.data), (0, &b"\0hi\0"[..]));
    assert_eq!(
        image
            .symbols()
            .iter()
            .find(|s| s.name.contains("FORMAT"))
            .unwrap()
            .address,
        1
    );
}

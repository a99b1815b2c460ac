//! `--profile`.

use serde_json::Value;

use crate::images;
use crate::support::Dir;

fn sum(rows: &Value, part: &str, kind: &str) -> u64 {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row[part][kind].as_u64().unwrap()).sum()
}

fn named<'a>(rows: &'a Value, name: &str) -> Vec<&'a Value> {
    let has_name = |row: &&Value| {
        row["function"]
            .as_str()
            .is_some_and(|it| it.ends_with(name))
    };
    rows.as_array().unwrap().iter().filter(has_name).collect()
}

#[test]
fn every_instruction_is_counted_once_and_the_run_is_the_same() {
    let dir = Dir::new();
    let line = "run reflector --threads 3 --flows 9 --seed 5 --json";
    let mut report = dir.run(&format!("{line} --profile p.svg")).ok().json();
    let profile = report.as_object_mut().unwrap().remove("profile").unwrap();
    assert_eq!(report, dir.run(line).ok().json());
    for kind in ["instructions", "loads", "stores", "fences"] {
        assert_eq!(
            sum(&profile["functions"], "own", kind),
            report[kind],
            "{kind}"
        );
        assert_eq!(sum(&profile["lines"], "cost", kind), report[kind], "{kind}");
    }
}

#[test]
fn inlined_functions_have_their_own_rows_and_lines() {
    let report = Dir::new().run("run reflector --generate 700 --json --profile p.svg");
    let profile = &report.ok().json()["profile"];
    let swap = named(&profile["functions"], "::swap_macs")[0];
    let stores = swap["total"]["stores"].as_u64().unwrap();
    assert!(stores > 0 && stores.is_multiple_of(700), "{swap}");
    assert_eq!(swap["total"]["fences"], 0);
    assert!(named(&profile["functions"], "::read_volatile").is_empty());

    let lines = named(&profile["lines"], "::swap_macs");
    let is_in_frame = |row: &&Value| row["file"].as_str().unwrap().ends_with("frame.rs");
    assert!(
        lines
            .iter()
            .any(|row| is_in_frame(row) && row["line"].is_u64()),
        "{lines:?}"
    );
}

#[test]
fn a_function_that_is_called_lies_under_its_caller() {
    let dir = Dir::new();
    let report = dir
        .run("run reflector --json --profile p.folded")
        .ok()
        .json();
    let folded = String::from_utf8(dir.read("p.folded")).unwrap();
    let stacks: Vec<_> = folded
        .lines()
        .map(|it| it.rsplit_once(' ').unwrap())
        .collect();
    let counts = stacks.iter().map(|stack| stack.1.parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), report["instructions"]);

    // `attend_to_flags` is never inlined, and returns before the frames are handled.
    let with = |name: &'static str| {
        stacks
            .iter()
            .map(|it| it.0)
            .filter(move |it| it.contains(name))
    };
    assert!(with("::attend_to_flags").count() > 0 && with("::swap_macs").count() > 0);
    assert!(
        with("::attend_to_flags").all(|stack| stack.starts_with("reflector;")),
        "{folded}"
    );
    assert!(
        with("::swap_macs").all(|stack| stack.matches("::activate").count() == 1),
        "{folded}"
    );
}

#[test]
fn names_from_the_image_reach_neither_the_markup_nor_the_terminal() {
    let dir = Dir::new();
    dir.write("<b>.elf", images::with_markup_in_names());
    let outcome = dir.run("run <b>.elf --profile p.svg").ok();
    let outcome = outcome
        .prints("with calls  function")
        .prints("device-rt/src/frame.rs:");
    assert!(!outcome.stdout.contains(&0x1b));

    let svg = String::from_utf8(dir.read("p.svg")).unwrap();

    let document = roxmltree::Document::parse(&svg).unwrap();
    for element in document.descendants().filter(roxmltree::Node::is_element) {
        let name = element.tag_name().name();
        assert!(
            ["svg", "style", "rect", "text", "g", "title"].contains(&name),
            "{name}"
        );
    }
    let mut texts = document.descendants().filter_map(|node| node.text());
    assert!(texts.any(|text| text.contains("<a>&\"")), "{svg}");
}

#[test]
fn a_profile_never_replaces_the_program_and_is_kept_after_a_finding() {
    let dir = Dir::new();
    dir.write("a.elf", images::without_fences());
    dir.run("run a.elf --profile a.elf").refused("the program");
    dir.run("run a.elf --profile no/p.svg")
        .refused("cannot write no/p.svg");
    dir.run("run a.elf --profile p.svg").exits(1);
    assert!(dir.read("p.svg").ends_with(b"</svg>\n"));
}

//! `run --seeds` on handlers whose threads race, and on their mended twins.

use crate::images::test_program;
use crate::support::Dir;

#[test]
fn fifty_seeds_find_each_race_and_pass_its_twin() {
    let dir = Dir::new();
    dir.write("races.elf", test_program("races"));
    let run = |handler: &str| {
        dir.run(&format!(
            "run races.elf --handler {handler} --threads 2 --flows 16 --generate 300 --seeds 50"
        ))
    };
    for (faulty, says, mended) in [
        (
            "allocate_by_store",
            &["[lost-update]", "replaced it"][..],
            "allocate_by_add",
        ),
        (
            "lock_in_any_order",
            &["[deadlock]", "took the lock"],
            "lock_in_order",
        ),
        ("pass_on_unfenced", &["out of turn"], "pass_on_fenced"),
    ] {
        says.iter()
            .fold(run(faulty).exits(1), |outcome, text| outcome.says(text))
            .says("races.rs:")
            .says("repeat it with --seed");
        run(mended).ok();
    }
}

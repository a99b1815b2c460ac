//! Random bytes as code.

use fastrand::Rng;

use crate::cpu::testing::{DATA, Ram, TEXT};
use crate::cpu::{Code, Counts, Exit, Hart, run, step};

const BUDGET: u64 = 200;

/// Besides ending, each run must agree with as many single steps, which use no block's totals.
#[test]
fn random_bytes_run_as_they_step() {
    let mut total = Counts::default();
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut text = vec![0; rng.usize(..600)];
        rng.fill(&mut text);
        let base = rng.choice([TEXT, 0, u64::MAX - 255]).unwrap();
        let mut code = Code::new(base, &text);
        code.start_profile();
        let mut retired = 0;

        for offset in 0..text.len() as u64 + 4 {
            let mut hart = Hart {
                pc: base.wrapping_add(offset),
                ..Hart::default()
            };
            hart.regs[1..].fill_with(|| match rng.u8(..4) {
                0 => rng.u64(..),
                1 => base.wrapping_add(rng.u64(..600)),
                _ => DATA + 8 * rng.u64(..64),
            });
            let mut ram = Ram::new(&text);
            let (mut stepped_hart, mut stepped_ram) = (hart.clone(), ram.clone());
            let outcome = run(&mut code, &mut hart, &mut ram, BUDGET);

            let (mut counts, mut exit) = (Counts::default(), Exit::Budget);
            while exit == Exit::Budget && counts.instructions < BUDGET {
                let stepped = step(&mut code, &mut stepped_hart, &mut stepped_ram);
                counts += stepped.counts;
                exit = stepped.exit;
            }
            assert_eq!(
                (outcome.counts, outcome.exit),
                (counts, exit),
                "seed {seed}+{offset}"
            );
            assert_eq!(
                (&hart, &ram),
                (&stepped_hart, &stepped_ram),
                "seed {seed}+{offset}"
            );
            assert_eq!(hart.regs[0], 0);
            retired += 2 * counts.instructions;
            total += counts;
        }
        assert_eq!(
            code.profile().map(|sample| sample.count).sum::<u64>(),
            retired
        );
    }
    assert!(
        total.loads > 1000 && total.stores > 1000 && total.fences > 10,
        "{total:?}"
    );
}

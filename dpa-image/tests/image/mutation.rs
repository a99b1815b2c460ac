//! Damaged files, from a seed: nothing may panic or hang. `DPA_MUTATIONS` sets how many.

use std::ops::Range;
use std::panic;

use dpa_image::Image;
use dpa_image::check::EntryPoint;

use crate::dpacc::signed_archive;
use crate::fixtures::{faulty, good};

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ z >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ z >> 31
    }

    fn within(&mut self, range: &Range<usize>) -> usize {
        range.start + self.next() as usize % range.len()
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.within(&(0..items.len()))]
    }
}

/// A file, and its parts. Each is hit equally often, so that small tables get their share.
struct Subject {
    bytes: Vec<u8>,
    parts: Vec<Range<usize>>,
}

impl Subject {
    fn new(bytes: Vec<u8>, image: Option<&Image>) -> Self {
        let mut parts = vec![0..64, 0..256, 0..1024, bytes.len() - 1024..bytes.len()];
        for section in image
            .into_iter()
            .flat_map(Image::sections)
            .filter(|s| !s.data.is_empty())
        {
            let start = section.data.as_ptr().addr() - image.unwrap().bytes().as_ptr().addr();
            parts.push(start..start + section.data.len());
        }
        Self { bytes, parts }
    }

    fn mutated(&self, random: &mut Random) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        for _ in 0..random.within(&(1..6)) {
            let part = random.pick(&self.parts);
            let width = *random.pick(&[1, 2, 4, 8]);
            let at = (random.within(part) / width * width).min(bytes.len() - width);
            let any = random.next();
            let value = *random.pick(&[
                0,
                1,
                any,
                any % 64,
                0x4000_0000 + any % 512,
                !(any % 64),
                1 << 63,
            ]);
            bytes[at..at + width].copy_from_slice(&value.to_le_bytes()[..width]);
        }
        if random.next().is_multiple_of(32) {
            bytes.truncate(random.within(&(0..bytes.len())));
        }
        bytes
    }
}

/// Does all that can be done with a file, and tells whether it was taken for an image.
fn exercise(bytes: Vec<u8>) -> bool {
    let image = match Image::parse(bytes) {
        Ok(image) => image,
        Err(error) => {
            assert!(!error.to_string().contains(char::is_control));
            return false;
        }
    };
    let report = image.check(&["recursive", "table", "branching"].map(EntryPoint::handler));
    assert!(
        !report
            .to_string()
            .contains(|c: char| c.is_control() && c != '\n')
    );
    image.for_card();
    let map = image.source_map();
    report
        .entry_points
        .iter()
        .for_each(|entry| drop(map.locate(entry.address)));
    true
}

#[test]
fn no_damage_makes_anything_panic() {
    let count = std::env::var("DPA_MUTATIONS").map_or(1500, |count| count.parse().unwrap());
    let stripped = Image::parse(faulty().for_card()).unwrap();
    let subjects = [
        Subject::new(good().bytes().to_vec(), Some(good())),
        Subject::new(stripped.bytes().to_vec(), Some(&stripped)),
        Subject::new(signed_archive(&good().for_card()), None),
    ];
    let accepted = (0..count).filter(|&seed| {
        let mut random = Random(seed);
        let bytes = random.pick(&subjects).mutated(&mut random);
        panic::catch_unwind(|| exercise(bytes)).unwrap_or_else(|_| panic!("seed {seed} panics"))
    });
    // Both the refusals and the checks behind them must have been reached.
    let accepted = accepted.count() as u64;
    assert!(
        (count / 5..count * 9 / 10).contains(&accepted),
        "{accepted} of {count} were accepted"
    );
}

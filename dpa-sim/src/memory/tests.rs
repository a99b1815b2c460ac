use super::*;

const BLOCK: u64 = 1 << 20;

/// A block whose first half the host has written with `line`, a line at a time as its copies go.
fn half_written(line: [u8; 64]) -> (Memory, u64) {
    let mut memory = Memory::new(u64::MAX);
    let start = memory.allocate(BLOCK, Owner::Caller).unwrap();
    for address in (start..start + BLOCK / 2).step_by(64) {
        memory.write(address, &line).unwrap();
    }
    (memory, start)
}

#[test]
fn copies_of_one_line_cost_nothing_and_read_back() {
    let line = std::array::from_fn(|index| index as u8);
    let (mut memory, start) = half_written(line);
    let middle = start + BLOCK / 2;
    assert_eq!(memory.lines.len(), 1);
    assert_eq!(memory.touched_part(start..start + BLOCK), start..middle);
    assert_eq!(memory.undefined_in(middle - 64, 128), Some(middle));
    assert_eq!(memory.read_entry(middle - 64), line);
}

#[test]
fn other_writes_replace_the_copies_that_they_hit() {
    let (mut memory, start) = half_written([1; 64]);
    let middle = start + BLOCK / 2;
    for (address, byte) in [(start + 64, 2), (middle, 3), (middle + 64, 1)] {
        memory.write(address, &[byte; 64]).unwrap();
    }
    let addresses = [start, start + 64, start + 128, middle, middle + 64];
    let bytes = addresses.map(|address| memory.read_entry::<1>(address)[0]);
    assert_eq!(bytes, [1, 2, 1, 3, 1]);

    let (mut memory, start) = half_written([1; 64]);
    assert!(memory.fill_untouched(start, BLOCK, 0));
    assert_eq!(memory.peek_u64(start), Some(0));
}

//! The steps that need only calls of device functions: no handlers, and no traffic.

use std::sync::atomic::{AtomicU32, AtomicU64};
use std::sync::mpsc;

use anyhow::{Result, bail, ensure};
use dpa_abi::rtos::status;
use dpa_host::logs::Report;
use dpa_host::{Arguments, Error, HeapBuffer, HostBuffer, Plain, Program, SharedSlice};
use dpa_selftest::{Elapsed, LOG_LINES, STACK_WORDS, STATIC_SEED, mix};

use crate::checks::Warning;

fn invoke<A: Arguments, R: Plain>(
    program: &Program,
    name: &str,
    arguments: A,
) -> dpa_host::Result<R> {
    program.function(name)?.call(arguments)
}

pub(super) fn load(program: &Program) -> Result<String> {
    program.check()?;
    Ok("the firmware took the image".into())
}

pub(super) fn heap(program: &Program) -> Result<String> {
    let bytes: Vec<u8> = (0..100_003).map(|index| (index % 255 + 1) as u8).collect();
    let buffer = HeapBuffer::from_slice(program.process(), &bytes)?;
    ensure!(
        buffer.address().0.is_multiple_of(64),
        "a block is not aligned to 64 bytes"
    );
    if let Some(at) = buffer
        .to_vec()?
        .iter()
        .zip(&bytes)
        .position(|(found, sent)| found != sent)
    {
        bail!("byte {at} of {} came back changed", bytes.len());
    }
    Ok(format!(
        "bytes came back unchanged; it may grow to {} MiB",
        program.process().heap_info()?.limit >> 20
    ))
}

pub(super) fn call(program: &Program) -> Result<String> {
    for (from, amount) in [(44_u64, 2_u64), (1, 1 << 40)] {
        let difference: u64 = invoke(program, "subtract", (from, amount))?;
        ensure!(
            difference == from.wrapping_sub(amount),
            "a subtraction gave the wrong result"
        );
    }
    Ok("arguments went in, and results came out".into())
}

/// Compares the addresses in the thread's context with those built into NVIDIA's runtime. A
/// difference is only a warning, since `device-rt` reads them from the context.
pub(super) fn context(program: &Program) -> Result<String> {
    let found: [u64; 5] = invoke(program, "read_context", ())?;
    let expected = [
        ("the outbox's address", 0x2_0000_0000),
        ("the address of the windows' keys", 0x2_0001_0000),
        ("the distance between those keys", 6),
        ("the top bits of a window's pointers", 4),
        ("the span of a window", 61),
    ];
    match expected
        .iter()
        .zip(found)
        .find(|((_, expected), found)| expected != found)
    {
        Some(((what, _), _)) => bail!(Warning(format!(
            "{what} is not what FlexIO 26.04 takes it to be"
        ))),
        None => Ok("the outbox and the windows are where FlexIO 26.04 has them".into()),
    }
}

pub(super) fn statics(program: &Program) -> Result<String> {
    for earlier in 0..2 {
        let found: [u64; 3] = invoke(program, "statics", ())?;
        let expected = [
            (".rodata", STATIC_SEED),
            (".data", STATIC_SEED + earlier),
            (".bss", earlier),
        ];
        for ((section, expected), found) in expected.into_iter().zip(found) {
            ensure!(
                found == expected,
                "a word of {section} is wrong in call {}",
                earlier + 1
            );
        }
    }
    Ok("constants and variables start right, and last".into())
}

pub(super) fn instructions(program: &Program) -> Result<String> {
    let (seed, rounds) = (0x0123_4567_89ab_cdef, 1000);
    let result: u64 = invoke(program, "compute", (seed, rounds))?;
    ensure!(
        result == mix(seed, rounds),
        "the same arithmetic gives another result on the host"
    );
    Ok("multiplication, division and bit operations agree with the host's".into())
}

pub(super) fn stack(program: &Program) -> Result<String> {
    let kept: u64 = invoke(program, "fill_stack", ())?;
    ensure!(
        kept == STACK_WORDS as u64,
        "only {kept} of {STACK_WORDS} words on the stack kept their values"
    );
    Ok(format!("{} bytes of it kept their values", STACK_WORDS * 8))
}

pub(super) fn counters(program: &Program) -> Result<String> {
    const ROUNDS: u32 = 500_000;
    let Elapsed {
        cycles,
        micros,
        instructions,
    } = invoke(program, "count_time", (ROUNDS,))?;
    let per_round = instructions / u64::from(ROUNDS);
    ensure!(
        (1..=16).contains(&per_round),
        "rdinstret counts {per_round} for each round of a short loop"
    );
    let rate = cycles.checked_div(micros).unwrap_or_default();
    ensure!(
        (1700..=1900).contains(&rate),
        "rdcycle counts {rate} for each step of rdtime, and not 1800"
    );
    Ok(format!("{rate} cycles to the microsecond"))
}

pub(super) fn window(program: &Program) -> Result<String> {
    exchange(program, "exchange_in_turn")?;
    Ok("a window read and wrote two buffers of host memory in turn".into())
}

pub(super) fn second_window(program: &Program) -> Result<String> {
    ensure!(
        program.has_second_window()?,
        Warning("there is only one, so an entry point that needs two is refused".into())
    );
    exchange(program, "exchange")?;
    Ok("both windows read and wrote host memory at once".into())
}

fn exchange(program: &Program, function: &str) -> Result<()> {
    let values = |first: u64| (first..first + 100).collect::<Vec<_>>();
    let [left, right] =
        [1, 1001].map(|first| HostBuffer::from_slice(program.process(), &values(first)));
    let (left, right) = (left?, right?);
    invoke::<_, ()>(program, function, (left.clone(), right.clone()))?;
    ensure!(
        (left.to_vec(), right.to_vec()) == (values(1001), values(1)),
        "two buffers were not exchanged"
    );
    Ok(())
}

pub(super) fn log(program: &Program) -> Result<String> {
    let (sender, lines) = mpsc::channel();
    program.logs().deliver_to(move |report| {
        if let Report::Message(message) = report {
            let _ = sender.send(message.text.to_owned());
        }
    })?;
    invoke::<_, ()>(program, "chatter", ())?;
    let lines: Vec<String> = lines.try_iter().collect();
    let right = lines
        .iter()
        .zip(0..)
        .filter(|(text, number)| **text == format!("line {number}"))
        .count();
    ensure!(
        [right, lines.len()] == [LOG_LINES as usize; 2],
        "{right} of {LOG_LINES} lines arrived as they were logged"
    );
    Ok(format!("{LOG_LINES} lines arrived in order"))
}

pub(super) fn atomics(program: &Program) -> Result<String> {
    let narrow = SharedSlice::<AtomicU32>::from_slice(program, &[9])?;
    let wide = SharedSlice::<AtomicU64>::from_slice(program, &[9])?;
    let found: [[u64; 5]; 2] = invoke(program, "amos", (narrow, wide))?;
    let expected = [9, 0b0101, 0b0110, 0b0010, 0b1010];
    ensure!(
        found == [expected; 2],
        "swap, add, AND and OR gave {found:?}, and not {expected:?} twice"
    );
    Ok("swap, add, AND and OR work in both widths".into())
}

pub(super) fn crash(program: &Program) -> Result<String> {
    let crash = match invoke::<_, ()>(program, "give_up", (7_u32,)) {
        Err(Error::Crashed(crash)) => crash,
        Err(error) => return Err(error.into()),
        Ok(()) => bail!("the process outlived a panic"),
    };
    ensure!(
        crash.status.0 == status::PANIC,
        "a panic ended the process with {}",
        crash.status
    );
    let message = crash.panic.map(|panic| panic.message);
    ensure!(
        message.as_deref() == Some("on purpose, with 7"),
        "the panic's message came as {message:?}"
    );
    Ok("a panic ended the process, and gave its status and message".into())
}

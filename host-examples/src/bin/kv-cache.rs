//! Serves keys from the DPA, and fills in those that it misses.

use std::time::Duration;

use anyhow::{Context, Result};
use clap::Parser;
use host_examples::demo::{Card, Options};
use host_examples::kv_cache::{ELF, Key, KvCache, PORT, Value};
use host_examples::traffic::{exchange, udp};

/// Serves keys from the DPA, and fills in those that it misses. A key's value is the key in capitals.
///
/// On a card it runs until Ctrl-C. Ask it with: echo GET key | nc -u ADDRESS 11311
#[derive(Parser)]
struct Cli {
    #[command(flatten)]
    card: Options,
}

/// The Ethernet, IPv4 and UDP headers.
const HEADERS: usize = 42;

fn main() -> Result<()> {
    let card = Card::open(&Cli::parse().card)?;
    let program = card.load(ELF)?;
    let mut cache = KvCache::start(&program)?;

    while card.simulator.is_none() {
        fill_misses(&mut cache)?;
        program.wait(Duration::from_millis(1))?;
    }
    for request in ["GET apple", "GET apple", "GET pear", "GET pear"] {
        let server = format!("192.0.2.1:{PORT}");
        for reply in exchange(
            &card,
            &[udp("192.0.2.7:5000", &server, request.as_bytes())?],
        )? {
            println!("{request} -> {}", reply[HEADERS..].escape_ascii());
        }
        program.wait(Duration::from_millis(1))?;
        fill_misses(&mut cache)?;
    }
    drop(cache);
    card.finish()
}

fn fill_misses(cache: &mut KvCache) -> Result<()> {
    for key in cache.misses()? {
        println!("the host looks up {}", key.bytes().escape_ascii());
        cache.put(key, look_up(&key).context("the value is too long")?)?;
    }
    Ok(cache.flush()?)
}

/// Stands for a database.
fn look_up(key: &Key) -> Option<Value> {
    Value::new(&key.bytes().to_ascii_uppercase())
}

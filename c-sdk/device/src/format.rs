//! `printf`'s formats, without floating point and `%n`.

use crate::string::{c_str, c_str_at_most};

/// A `va_list`. On RISC-V it points at one word for each argument.
#[repr(transparent)]
pub(crate) struct Arguments(*const u64);

impl Arguments {
    pub(crate) fn of(words: &[u64]) -> Self {
        Self(words.as_ptr())
    }

    /// # Safety
    ///
    /// The caller in C has passed one more argument.
    pub(crate) unsafe fn next(&mut self) -> u64 {
        let word = self.0;
        self.0 = word.wrapping_add(1);
        // SAFETY: passed on from the caller.
        unsafe { word.read() }
    }
}

/// A C buffer. `len` also counts the bytes that did not fit, as `snprintf`'s result does.
pub(crate) struct Output {
    start: *mut u8,
    size: usize,
    len: usize,
}

impl Output {
    /// # Safety
    ///
    /// `start` has room for `size` bytes, or else for all that is written and a NUL.
    pub(crate) unsafe fn new(start: *mut u8, size: usize) -> Self {
        let len = 0;
        Self { start, size, len }
    }

    /// Ends the text with a NUL. Returns the length that it would have, uncut.
    pub(crate) fn finish(self) -> usize {
        if let Some(last) = self.size.checked_sub(1) {
            // SAFETY: the index is within the buffer.
            unsafe { self.start.add(self.len.min(last)).write(0) };
        }
        self.len
    }

    #[inline(never)]
    fn fill(&mut self, byte: u8, count: usize) {
        for index in self.len..self.size.min(self.len + count) {
            // SAFETY: the index is within the buffer.
            unsafe { self.start.add(index).write(byte) };
        }
        self.len += count;
    }

    #[inline(never)]
    fn put(&mut self, bytes: &[u8]) {
        for (index, &byte) in (self.len..self.size).zip(bytes) {
            // SAFETY: the index is within the buffer.
            unsafe { self.start.add(index).write(byte) };
        }
        self.len += bytes.len();
    }

    /// Writes a conversion's parts, padded to its width.
    fn field(&mut self, spec: &Spec, sign: &[u8], zeros: usize, body: &[u8]) {
        let padding = spec.width.saturating_sub(sign.len() + zeros + body.len());
        self.fill(b' ', if spec.left { 0 } else { padding });
        self.put(sign);
        self.fill(b'0', zeros);
        self.put(body);
        self.fill(b' ', if spec.left { padding } else { 0 });
    }

    fn integer(&mut self, spec: &Spec, sign: &[u8], mut magnitude: u64, conversion: u8) {
        let (base, letter_a) = match conversion {
            b'o' => (8, 0),
            b'x' | b'p' => (16, b'a'),
            b'X' => (16, b'A'),
            _ => (10, 0),
        };
        let mut buffer = [0; 22];
        let mut start = buffer.len();
        for slot in buffer.iter_mut().rev() {
            if magnitude == 0 {
                break;
            }
            *slot = match (magnitude % base) as u8 {
                digit @ ..10 => b'0' + digit,
                digit => letter_a + (digit - 10),
            };
            magnitude /= base;
            start -= 1;
        }
        let digits = buffer.get(start..).unwrap_or_default();
        let min_digits = match spec.precision {
            None if spec.zero && !spec.left => spec.width.saturating_sub(sign.len()).max(1),
            precision => precision.unwrap_or(1),
        };
        let leading_zero = usize::from(spec.alternate && conversion == b'o');
        let zeros = min_digits.saturating_sub(digits.len()).max(leading_zero);
        self.field(spec, sign, zeros, digits);
    }

    /// # Safety
    ///
    /// `format` is a C string, and `arguments` are those that it asks for.
    pub(crate) unsafe fn format(&mut self, format: *const u8, mut arguments: Arguments) {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut rest = c_str(format);
            while let Some(start) = rest.iter().position(|&byte| byte == b'%') {
                self.put(rest.get(..start).unwrap_or_default());
                rest = rest.get(start + 1..).unwrap_or_default();
                let spec = Spec::parse(&mut rest, &mut arguments);
                if let Some(&conversion) = rest.split_off_first() {
                    self.convert(&spec, conversion, &mut arguments);
                }
            }
            self.put(rest);
        }
    }

    /// # Safety
    ///
    /// The next argument is what `conversion` asks for.
    unsafe fn convert(&mut self, spec: &Spec, conversion: u8, arguments: &mut Arguments) {
        if conversion == b'%' {
            return self.put(b"%");
        }
        // SAFETY: passed on from the caller.
        let word = unsafe { arguments.next() };
        let unused_bits = 64 - spec.bits;
        let signed = (word << unused_bits) as i64 >> unused_bits;
        let unsigned = word << unused_bits >> unused_bits;
        match conversion {
            b'd' | b'i' if signed < 0 => self.integer(spec, b"-", signed.unsigned_abs(), b'd'),
            b'd' | b'i' => self.integer(spec, spec.plus, unsigned, b'd'),
            b'x' | b'X' if spec.alternate && unsigned != 0 => {
                self.integer(spec, &[b'0', conversion], unsigned, conversion);
            }
            b'u' | b'o' | b'x' | b'X' => self.integer(spec, b"", unsigned, conversion),
            b'p' => self.integer(spec, b"0x", word, conversion),
            b'c' => self.field(spec, b"", 0, &[word as u8]),
            b's' if word == 0 => self.field(spec, b"", 0, b"(null)"),
            b's' => {
                // SAFETY: passed on from the caller.
                let text =
                    unsafe { c_str_at_most(word as _, spec.precision.unwrap_or(usize::MAX)) };
                self.field(spec, b"", 0, text);
            }
            _ => {
                self.put(&[b'<', b'%', conversion]);
                self.put(b" is not supported>");
            }
        }
    }
}

/// What lies between a `%` and its conversion.
#[derive(Default)]
struct Spec {
    left: bool,
    zero: bool,
    alternate: bool,
    /// What goes before a signed number that is not negative.
    plus: &'static [u8],
    width: usize,
    precision: Option<usize>,
    /// The size of an integer argument.
    bits: u32,
}

impl Spec {
    /// # Safety
    ///
    /// There is an argument for each `*`.
    unsafe fn parse(rest: &mut &[u8], arguments: &mut Arguments) -> Self {
        let mut spec = Self::default();
        while let Some(flag) = take(rest, |byte| {
            matches!(byte, b'-' | b'0' | b'#' | b'+' | b' ')
        }) {
            match flag {
                b'-' => spec.left = true,
                b'0' => spec.zero = true,
                b'#' => spec.alternate = true,
                b'+' => spec.plus = b"+",
                _ if spec.plus.is_empty() => spec.plus = b" ",
                _ => {}
            }
        }
        let mut number = |rest: &mut &[u8]| {
            if take(rest, |byte| byte == b'*').is_some() {
                // SAFETY: passed on from the caller.
                return unsafe { arguments.next() } as i32;
            }
            let digits = core::iter::from_fn(|| take(rest, |byte| byte.is_ascii_digit()));
            digits.fold(0, |sum: i32, digit| {
                sum.saturating_mul(10).saturating_add((digit - b'0').into())
            })
        };
        let width = number(rest);
        spec.left |= width < 0;
        spec.width = width.unsigned_abs() as usize;
        if take(rest, |byte| byte == b'.').is_some() {
            spec.precision = number(rest).try_into().ok();
        }
        spec.bits = 32;
        while let Some(size) = take(rest, |byte| {
            matches!(byte, b'h' | b'l' | b'j' | b'z' | b't')
        }) {
            spec.bits = if size == b'h' {
                8.max(spec.bits / 2)
            } else {
                64
            };
        }
        spec
    }
}

/// Takes the first byte off `rest`, if it is wanted.
fn take(rest: &mut &[u8], is_wanted: impl Fn(u8) -> bool) -> Option<u8> {
    rest.first().filter(|&&byte| is_wanted(byte))?;
    rest.split_off_first().copied()
}

//! A read buffer that lends whole records.

use std::io::{Cursor, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use super::Error;

const BUFFER: usize = 128 << 10;

pub(super) struct Stream<'a> {
    source: Box<dyn Read + 'a>,
    buffer: Vec<u8>,
    /// `buffer[taken..start]` is what `take` last returned, and `buffer[start..end]` is unread.
    taken: usize,
    start: usize,
    end: usize,
    /// How many bytes of the capture come before `buffer[0]`.
    base: u64,
    state: State,
    /// Whether to try again when the source would block, rather than fail with [`Error::NotYet`].
    pub(super) retries_would_block: bool,
}

#[derive(PartialEq)]
enum State {
    Open,
    Ended,
    /// The compressed data ended early, even if that fell between two records.
    CutOff,
}

impl<'a> Stream<'a> {
    pub(super) fn new(source: impl Read + 'a) -> Self {
        let buffer = vec![0; BUFFER];
        Self {
            source: Box::new(source),
            buffer,
            taken: 0,
            start: 0,
            end: 0,
            base: 0,
            state: State::Open,
            retries_would_block: true,
        }
    }

    /// Decompresses everything that is still unread.
    pub(super) fn gunzip(self) -> Self {
        let unread = Cursor::new(self.buffer[self.start..self.end].to_vec());
        Self::new(MultiGzDecoder::new(unread.chain(self.source)))
    }

    /// The next `length` bytes, or all that is left, without consuming them.
    #[inline]
    pub(super) fn peek(&mut self, length: usize) -> Result<&[u8], Error> {
        if self.end - self.start < length {
            self.refill(length)?;
        }
        Ok(&self.buffer[self.start..self.end.min(self.start + length)])
    }

    /// The next `length` bytes, without consuming them. The caller has put a bound on `length`.
    #[inline]
    pub(super) fn peek_exact(&mut self, length: usize) -> Result<&[u8], Error> {
        let bytes = self.peek(length)?;
        if bytes.len() < length {
            Err(Error::CutOff)
        } else {
            Ok(bytes)
        }
    }

    /// Consumes the next `length` bytes and lends them.
    #[inline]
    pub(super) fn take(&mut self, length: usize) -> Result<&[u8], Error> {
        self.peek_exact(length)?;
        self.taken = self.start;
        self.start += length;
        Ok(self.taken())
    }

    /// The bytes of the last [`Self::take`], provided that there has been no peek since.
    pub(super) fn taken(&self) -> &[u8] {
        &self.buffer[self.taken..self.start]
    }

    /// Skips any number of bytes without buffering them, and takes the `length` after those.
    pub(super) fn take_after(&mut self, mut skipped: usize, length: usize) -> Result<&[u8], Error> {
        // Skipped bytes are discarded, so the caller could not retry after `NotYet`.
        let retried_before = self.retries_would_block;
        self.retries_would_block |= skipped > 0;
        while skipped > 0 {
            skipped -= self.take(skipped.min(BUFFER))?.len();
        }
        self.peek_exact(length)?;
        self.retries_would_block = retried_before;
        self.take(length)
    }

    /// Whether the capture ends here. A truncated gzip stream gives [`Error::CutOff`].
    #[inline]
    pub(super) fn at_end(&mut self) -> Result<bool, Error> {
        match (self.peek(1)?.is_empty(), &self.state) {
            (true, State::CutOff) => Err(Error::CutOff),
            (empty, _) => Ok(empty),
        }
    }

    /// How many bytes have been consumed.
    pub(super) fn offset(&self) -> u64 {
        self.base + self.start as u64
    }

    #[cold]
    fn refill(&mut self, length: usize) -> Result<(), Error> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.base += self.start as u64;
        (self.taken, self.start, self.end) = (0, 0, self.end - self.start);
        if self.buffer.len() < length {
            self.buffer.resize(length, 0);
        }
        while self.end < length && self.state == State::Open {
            match self.source.read(&mut self.buffer[self.end..]) {
                Ok(0) => self.state = State::Ended,
                Ok(read) => self.end += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.state = State::CutOff
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if !self.retries_would_block {
                        return Err(Error::NotYet);
                    }
                }
                Err(error) => return Err(Error::Io(error)),
            }
        }
        Ok(())
    }
}

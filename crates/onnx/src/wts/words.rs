//! Splits text into words as it is read, since a single line of weights can be a gigabyte long.

use std::io::{self, BufRead, BufReader, Read};

/// No name or number is longer. This bounds what a file without spaces makes us hold.
const LONGEST: usize = 4096;

pub(super) struct Words<R> {
    reader: BufReader<R>,
    word: Vec<u8>,
    /// The line of the last word, counted from 1.
    pub line: usize,
}

impl<R: Read> Words<R> {
    pub(super) fn new(reader: R) -> Self {
        Self { reader: BufReader::new(reader), word: Vec::new(), line: 1 }
    }

    /// The next word, or `None` at the end.
    pub(super) fn next(&mut self) -> io::Result<Option<&[u8]>> {
        let mut line = self.line;
        let mut last = 0;
        skip(&mut self.reader, |byte| {
            line += usize::from(byte == b'\r' || byte == b'\n' && last != b'\r');
            last = byte;
            byte.is_ascii_whitespace()
        })?;
        self.word.clear();
        skip(&mut self.reader, |byte| {
            let belongs = !byte.is_ascii_whitespace() && self.word.len() < LONGEST;
            self.word.extend(belongs.then_some(byte));
            belongs
        })?;
        if self.word.is_empty() {
            return Ok(None);
        }
        self.line = line;
        Ok(Some(&self.word))
    }

    /// Whether only blanks are left on this line.
    pub(super) fn at_line_end(&mut self) -> io::Result<bool> {
        let next = skip(&mut self.reader, |byte| matches!(byte, b' ' | b'\t'))?;
        Ok(matches!(next, None | Some(b'\r' | b'\n')))
    }
}

/// Consumes bytes as long as `takes` accepts them, and returns the first that it does not.
fn skip(reader: &mut impl BufRead, mut takes: impl FnMut(u8) -> bool) -> io::Result<Option<u8>> {
    loop {
        let bytes = reader.fill_buf()?;
        let taken = bytes.iter().take_while(|&&byte| takes(byte)).count();
        let next = bytes.get(taken).copied();
        reader.consume(taken);
        if next.is_some() || taken == 0 {
            return Ok(next);
        }
    }
}

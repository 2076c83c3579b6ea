//! Reads a list of samples line by line, so its length costs no memory.

use std::{
    io::{self, BufRead, Read, Write},
    ops::Range,
    path::Path,
};

use encoding_rs::{Encoding, UTF_8};

use crate::model::fingerprint;

const MOST_LINE_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    Csv,
}

impl Format {
    pub fn named(name: &str) -> Result<Self, &'static str> {
        match name.trim().to_lowercase().as_str() {
            "txt" => Ok(Self::Text),
            "csv" => Ok(Self::Csv),
            _ => Err("spec.format: it is neither txt nor csv"),
        }
    }

    /// A spreadsheet saves an empty row as its separators, and may name those in a first line.
    fn is_blank(self, line: &[u8], is_first: bool) -> bool {
        let is_padding = |byte: &u8| byte.is_ascii_whitespace() || (self == Self::Csv && b",;".contains(byte));
        line.iter().all(is_padding) || (self == Self::Csv && is_first && matches!(line, [b's', b'e', b'p', b'=', _]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SampleCount {
    pub samples: u64,
    /// A fingerprint of the first.
    pub first: String,
    /// Nobody has written to the list lately, so a last line without its end is whole.
    pub is_settled: bool,
}

/// Gives `each` every line that is not blank, without its end, until that says to stop.
fn read_lines(
    mut list: impl BufRead,
    format: Format,
    is_settled: bool,
    mut each: impl FnMut(&[u8]) -> io::Result<bool>,
) -> io::Result<()> {
    // Samples are passed on as the bytes that they are, so nothing is decoded.
    let start = list.fill_buf()?;
    let (encoding, mark) = Encoding::for_bom(start).unwrap_or((UTF_8, 0));
    if encoding != UTF_8 || start.iter().take(2).any(|byte| *byte == 0) {
        return Err(io::Error::other("it is UTF-16 or no text; save it as UTF-8"));
    }
    list.consume(mark);
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = list.by_ref().take(MOST_LINE_BYTES).read_until(b'\n', &mut line)? as u64;
        let text = match line.strip_suffix(b"\n") {
            None if length == MOST_LINE_BYTES => {
                return Err(io::Error::other(format!("line {number} is above the limit of 16 MiB")));
            }
            None if length == 0 || !is_settled => break,
            whole => whole.unwrap_or(&line),
        };
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if number == 1 && text.trim_ascii_end().contains(&b'\r') {
            return Err(io::Error::other("its lines end in a carriage return alone; save it with line feeds"));
        } else if !format.is_blank(text, number == 1) && !each(text)? {
            break;
        }
    }
    Ok(())
}

pub fn count(list: impl BufRead, format: Format, is_settled: bool) -> io::Result<SampleCount> {
    let (mut total, mut awaits_header) = (SampleCount { is_settled, ..SampleCount::default() }, format == Format::Csv);
    read_lines(list, format, is_settled, |line| {
        if !std::mem::take(&mut awaits_header) {
            total.samples += 1;
            if total.samples == 1 {
                total.first = fingerprint(&String::from_utf8_lossy(line));
            }
        }
        Ok(true)
    })?;
    if awaits_header { Err(io::Error::other("it has no header")) } else { Ok(total) }
}

/// Writes the header and the samples with these ascending numbers. `index` gets the files that they name.
pub fn select(
    list: impl BufRead,
    format: Format,
    batches: &[Range<u64>],
    mut chosen: impl Write,
    mut index: Option<impl Write>,
) -> io::Result<()> {
    let (mut wanted, mut number) = (batches.iter().cloned().flatten().peekable(), 0);
    let mut awaits_header = format == Format::Csv;
    read_lines(list, format, true, |line| {
        let is_header = std::mem::take(&mut awaits_header);
        if is_header || wanted.next_if_eq(&number).is_some() {
            chosen.write_all(line).and_then(|()| chosen.write_all(b"\n"))?;
            index.iter_mut().try_for_each(|index| write_files(line, index))?;
        }
        number += u64::from(!is_header);
        Ok(wanted.peek().is_some())
    })?;
    match wanted.next() {
        Some(missing) => Err(io::Error::other(format!("the list no longer has sample {}", missing + 1))),
        None => chosen.flush().and_then(|()| index.iter_mut().try_for_each(Write::flush)),
    }
}

fn write_files(sample: &[u8], index: &mut impl Write) -> io::Result<()> {
    let is_file = |word: &&str| Path::new(word).extension().is_some() && word.parse::<f64>().is_err();
    String::from_utf8_lossy(sample).split(' ').filter(is_file).try_for_each(|file| writeln!(index, "{file}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_counts_the_same_however_it_was_saved() {
        let clean = count(&b"a.jpg 1\nb.jpg 0\n"[..], Format::Text, true).unwrap();
        for saved in ["\u{feff}a.jpg 1\r\nb.jpg 0\r\n", "\na.jpg 1\n \t\n\r\nb.jpg 0\n\n", "a.jpg 1\nb.jpg 0"] {
            assert_eq!(count(saved.as_bytes(), Format::Text, true).unwrap(), clean, "{saved:?}");
            assert_eq!(count(saved.as_bytes(), Format::named("CSV").unwrap(), true).unwrap().samples, 1);
        }
        assert_eq!(clean.samples, 2);
        let sheet = b"sep=;\r\nx;y\r\n1;2\r\n;\r\n, ,\r\n";
        assert_eq!([Format::Csv, Format::Text].map(|format| count(&sheet[..], format, true).unwrap().samples), [1, 5]);
    }

    #[test]
    fn a_long_line_counts_a_half_written_one_does_not_and_what_cannot_be_read_says_why() {
        let counted = |list: &[u8], format| {
            count(list, format, false).map(|count| count.samples).map_err(|error| error.to_string())
        };
        assert_eq!(counted(format!("{}\nb\nha", "a".repeat(100_000)).as_bytes(), Format::Text), Ok(2));
        assert_eq!(counted(b"", Format::Text), Ok(0));
        for (list, words) in [
            (&b""[..], "no header"),
            (b"\xff\xfea\0", "UTF-16"),
            (b"a\rb\rc\n", "carriage"),
            (&vec![b'a'; 17 << 20], "line 1 is above"),
        ] {
            assert!(counted(list, Format::Csv).unwrap_err().contains(words), "{words}");
        }
    }

    #[test]
    fn a_selection_has_the_header_the_chosen_lines_and_their_files() {
        let (list, mut chosen, mut index) =
            (&b"x y\r\na.jpg 1\r\n\r\nb.jpg 0\r\nc.jpg c.png 0.5"[..], Vec::new(), Vec::new());
        select(list, Format::Csv, &[0..1, 2..3], &mut chosen, Some(&mut index)).unwrap();
        assert_eq!([&chosen[..], &index], [&b"x y\na.jpg 1\nc.jpg c.png 0.5\n"[..], b"a.jpg\nc.jpg\nc.png\n"]);
        assert!(select(list, Format::Csv, &[0..1, 2..4], io::sink(), Some(io::sink())).is_err());
    }
}

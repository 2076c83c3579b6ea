//! Wording, cutting and fingerprinting text.

use std::borrow::Cow;

/// A file's text, or the line at which it stops being text. It is UTF-8, unless a byte order mark says UTF-16.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>, Option<u64>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(Some(text[..at].split('\n').count() as u64)),
        None => Ok(text),
    }
}

/// Whether it could name a Kubernetes object, and so is safe in a path and in a log.
pub fn is_name(name: &str) -> bool {
    let is_letter = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253 && name.starts_with(is_letter) && name.chars().all(|c| is_letter(c) || "-.".contains(c))
}

/// Whether it could be one part of a host name.
pub fn is_dns_label(name: &str) -> bool {
    is_name(name) && name.len() <= 63 && !name.contains('.') && !name.ends_with('-')
}

/// "1 trainer", "2 trainers".
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(0) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// At most the first `bytes` of `text`, cut between characters.
pub fn keep_start(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// At most the last `bytes` of `text`, cut between characters.
pub fn keep_end(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// One line of someone else's text, without anything a terminal would obey.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        if c == '\u{1b}' && chars.next_if_eq(&'[').is_some() {
            chars.find(|c| ('@'..='~').contains(c));
        } else if c == '\n' || c == '\t' {
            shown.push(' ');
        } else if !c.is_control() {
            shown.push(c);
        }
    }
    shown
}

/// Sixteen hex digits of FNV-1a. Fingerprints are stored on pods, so this must never change.
pub fn fingerprint(text: &str) -> String {
    let hash =
        text.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, b| (hash ^ u64::from(b)).wrapping_mul(0x100_0000_01b3));
    format!("{hash:016x}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        for bytes in [&b"\xc3\xa9"[..], b"\xef\xbb\xbf\xc3\xa9", b"\xff\xfe\xe9\0", b"\xfe\xff\0\xe9"] {
            assert_eq!(decode_text(bytes), Ok("é".into()), "{bytes:?}");
        }
        assert_eq!(decode_text("\u{fffd}".as_bytes()), Ok("\u{fffd}".into()));
    }

    #[test]
    fn what_is_not_text_is_refused_with_its_line() {
        for (bytes, line) in [(&b"a\nb\ncaf\xe9\n"[..], 3), (b"\xff\xfea\0\n\0b", 2), (b"a\0\n\0", 1)] {
            assert_eq!(decode_text(bytes), Err(Some(line)), "{bytes:?}");
        }
    }

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!((keep_start("aéb", 2), keep_end("aéb", 2), keep_end("ab", 9)), ("a", "b", "ab"));
    }

    #[test]
    fn terminal_controls_are_dropped() {
        assert_eq!(printable("\u{1b}[31mred\u{1b}[0m\tbell\u{7}\u{1b}]0;x"), "red bell]0;x");
    }

    #[test]
    fn fingerprints_match_the_published_algorithm() {
        assert_eq!(fingerprint("a"), "af63dc4c8601ec8c");
    }
}

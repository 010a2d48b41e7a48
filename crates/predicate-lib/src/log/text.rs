//! A log's lines, and what may stand in front of a call.

/// The lines of a text, each with its LF, CRLF or CR.
pub(super) struct Lines<'a>(pub(super) &'a str);

impl<'a> Iterator for Lines<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let length = match memchr::memchr2(b'\n', b'\r', self.0.as_bytes()) {
            Some(end) if self.0[end..].starts_with("\r\n") => end + 2,
            Some(end) => end + 1,
            None => self.0.len(),
        };
        let line;
        (line, self.0) = self.0.split_at(length);
        (length > 0).then_some(line)
    }
}

/// The count that `uniq -c` has left in the text `before` a program's name or a log's mark.
pub(super) fn leading_count(before: &str) -> Option<&str> {
    // Behind the last space is the program's folder.
    let count = before[..before.rfind([' ', '\t'])?].trim_ascii();
    (!count.is_empty() && count.bytes().all(|byte| byte.is_ascii_digit())).then_some(count)
}

pub(super) fn is_comment(line: &str) -> bool {
    line.trim_start_matches([' ', '\t', '\u{feff}']).starts_with('#')
}

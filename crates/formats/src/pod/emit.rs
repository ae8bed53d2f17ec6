//! Writes YAML with the habits of P2's library, on which a manifest's hash depends.

use super::data::Data;

/// Past this column a long text is folded at its next space.
const FOLD_COLUMN: usize = 80;

/// A longer key is written after `? `.
const KEY_BYTES_MAX: usize = 128;

const INDENT: usize = 2;

#[derive(Default)]
struct Writer {
    text: String,
    column: usize,
}

pub(super) fn document(data: &Data) -> String {
    let mut writer = Writer::default();
    writer.node(data, 0);
    writer.line(0);
    writer.text
}

impl Writer {
    fn put(&mut self, text: &str) {
        self.text.push_str(text);
        self.column += text.chars().count();
    }

    fn put_char(&mut self, character: char) {
        self.text.push(character);
        self.column = if character == '\n' { 0 } else { self.column + 1 };
    }

    /// Goes to that column of a line that is empty so far.
    fn line(&mut self, indent: usize) {
        if self.column > 0 {
            self.put_char('\n');
        }
        self.put(&" ".repeat(indent));
    }

    /// Begins where the writer is. Further lines are at `indent`.
    fn node(&mut self, data: &Data, indent: usize) {
        match data {
            Data::Map(entries) if !entries.is_empty() => {
                for (index, (key, value)) in entries.iter().enumerate() {
                    if index > 0 {
                        self.line(indent);
                    }
                    self.entry(key, value, indent);
                }
            }
            Data::List(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.line(indent);
                    }
                    self.put("- ");
                    self.node(item, indent + INDENT);
                }
            }
            scalar => self.scalar(scalar, Some(indent)),
        }
    }

    fn entry(&mut self, key: &Data, value: &Data, indent: usize) {
        let inner = indent + INDENT;
        if matches!(key, Data::Text(key) if key.len() > KEY_BYTES_MAX || key.contains('\n')) {
            self.put("? ");
            self.node(key, inner);
            self.line(indent);
            self.put(": ");
            return self.node(value, inner);
        }
        match key {
            // P2 leaves it bare, and whoever reads that takes it for a merge.
            Data::Text(key) if key == "<<" => self.quoted(key, Some('"'), None),
            _ => self.scalar(key, None),
        }
        self.put(":");
        let indent = match value {
            Data::Map(entries) if !entries.is_empty() => Some(inner),
            Data::List(items) if !items.is_empty() => Some(indent),
            _ => None,
        };
        match indent {
            Some(indent) => self.line(indent),
            None => self.put(" "),
        }
        self.node(value, indent.unwrap_or(inner));
    }

    /// With no `indent` it stays on one line.
    fn scalar(&mut self, data: &Data, indent: Option<usize>) {
        let Data::Text(text) = data else { return self.put(&data.spelling()) };
        let needs_escapes = !text.chars().all(is_printable) || looks_typed(text);
        match indent.filter(|_| text.contains('\n')) {
            _ if needs_escapes => self.quoted(text, Some('"'), indent),
            Some(_) if text.ends_with(' ') || text.contains(" \n") => {
                self.quoted(text, Some('"'), indent);
            }
            Some(indent) => self.literal(text, indent),
            None => self.quoted(text, needs_quotes(text).then_some('\''), indent),
        }
    }

    fn quoted(&mut self, text: &str, quote: Option<char>, indent: Option<usize>) {
        let escapes = quote == Some('"');
        quote.into_iter().for_each(|quote| self.put_char(quote));
        let (mut characters, mut before) = (text.chars().peekable(), None);
        while let Some(character) = characters.next() {
            let after = characters.peek().copied();
            let may_fold = character == ' '
                && self.column > FOLD_COLUMN
                && before.is_some_and(|before| before != ' ')
                && after.is_some_and(|after| escapes || after != ' ');
            match (indent.filter(|_| may_fold), character) {
                (Some(indent), _) => {
                    self.line(indent);
                    self.put(if after == Some(' ') { "\\" } else { "" });
                }
                (_, '\'') if quote == Some('\'') => self.put("''"),
                (_, '"' | '\\' | '\n') if escapes => self.put(&escape(character)),
                _ if !is_printable(character) => self.put(&escape(character)),
                _ => self.put_char(character),
            }
            before = Some(character);
        }
        quote.into_iter().for_each(|quote| self.put_char(quote));
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.put(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        self.put(match text.strip_suffix('\n') {
            None => "-",
            Some(rest) if rest.is_empty() || rest.ends_with('\n') => "+",
            Some(_) => "",
        });
        for line in text.split('\n') {
            self.put_char('\n');
            if !line.is_empty() {
                self.line(indent);
                self.put(line);
            }
        }
    }
}

fn is_printable(character: char) -> bool {
    matches!(character, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}')
        && !matches!(character, '\u{2028}' | '\u{2029}' | '\u{feff}')
}

fn escape(character: char) -> String {
    let named = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}".chars();
    let name = named.zip("0abtnvfre\"\\NLP".chars()).find(|(named, _)| *named == character);
    match (name, u32::from(character)) {
        (Some((_, name)), _) => format!("\\{name}"),
        (None, code @ ..=0xff) => format!("\\x{code:02X}"),
        (None, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}

/// Whether some reader would take it, bare, for other than text.
fn looks_typed(text: &str) -> bool {
    !matches!(Data::plain(text), Data::Text(_)) || is_base_60(text)
}

/// Like `12:30` or `-1:02:03.5`.
fn is_base_60(text: &str) -> bool {
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'_');
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let Some((first, places)) = whole.split_once(':') else { return false };
    let is_place = |it: &str| matches!(it.as_bytes(), [b'0'..=b'9'] | [b'0'..=b'5', b'0'..=b'9']);
    first.starts_with(|c: char| c.is_ascii_digit())
        && is_digits(first)
        && is_digits(fraction)
        && places.split(':').all(is_place)
}

/// Whether one line of text holds something that YAML would read as its own syntax.
fn needs_quotes(text: &str) -> bool {
    text.starts_with(|c| " #,[]{}&*!|>'\"%@`".contains(c))
        || text.ends_with([' ', ':'])
        || ["-", "?"].contains(&text)
        || ["- ", "? ", "---", "..."].iter().any(|start| text.starts_with(start))
        || text.contains(": ")
        || text.contains(" #")
}

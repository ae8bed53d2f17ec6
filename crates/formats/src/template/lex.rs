//! Cuts a template into text and actions.
//!
//! Invariant: text passes through as bytes, so a template need not be UTF-8.

use super::Fault;

pub(super) enum Piece<'a> {
    Text(&'a [u8]),
    Action { offset: usize, tokens: Vec<Token> },
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token {
    /// A keyword, function, number, `$variable` or `.Field`, with the fields that follow it.
    Word(String),
    Text(Vec<u8>),
    Open,
    /// A closing parenthesis, with the fields that follow it.
    Close(String),
    Pipe,
    Comma,
    Declare,
    Assign,
}

pub(super) fn pieces(template: &[u8]) -> Result<Vec<Piece<'_>>, Fault> {
    let mut pieces = Vec::new();
    let mut rest = template;
    while let Some(start) = find(rest, b"{{") {
        let offset = template.len() - rest.len() + start;
        let (mut text, mut inside) = (&rest[..start], &rest[start + 2..]);
        if let [b'-', space, tail @ ..] = inside
            && space.is_ascii_whitespace()
        {
            (text, inside) = (text.trim_ascii_end(), tail);
        }
        pieces.push(Piece::Text(text));
        let is_comment = inside.starts_with(b"/*");
        if is_comment {
            let end = find(&inside[2..], b"*/");
            inside = &inside[end.ok_or(Fault::new("a comment lacks its `*/`").at(offset))? + 4..];
        }
        let tokens;
        (tokens, rest) = action(inside).map_err(|fault| fault.at(offset))?;
        if !is_comment {
            pieces.push(Piece::Action { offset, tokens });
        } else if !tokens.is_empty() {
            return Err(Fault::new("a comment must be alone in its braces").at(offset));
        }
    }
    pieces.push(Piece::Text(rest));
    Ok(pieces)
}

fn find(text: &[u8], pair: &[u8; 2]) -> Option<usize> {
    text.windows(2).position(|window| window == pair)
}

/// The tokens up to the closing braces, and the text after them.
fn action(mut rest: &[u8]) -> Result<(Vec<Token>, &[u8]), Fault> {
    let mut tokens = Vec::new();
    loop {
        let token;
        (token, rest) = match rest {
            [] => return Err(Fault::new("`{{` lacks its `}}`")),
            [b'}', b'}', tail @ ..] => return Ok((tokens, tail)),
            [space, b'-', b'}', b'}', tail @ ..] if space.is_ascii_whitespace() => {
                return Ok((tokens, tail.trim_ascii_start()));
            }
            [space, tail @ ..] if space.is_ascii_whitespace() => {
                rest = tail;
                continue;
            }
            [b'(', tail @ ..] => (Token::Open, tail),
            [b'|', tail @ ..] => (Token::Pipe, tail),
            [b',', tail @ ..] => (Token::Comma, tail),
            [b':', b'=', tail @ ..] => (Token::Declare, tail),
            [b'=', tail @ ..] => (Token::Assign, tail),
            [b')', tail @ ..] => {
                let (fields, tail) = word(tail, 0);
                (Token::Close(fields), tail)
            }
            [quote @ (b'"' | b'`'), tail @ ..] => string(*quote, tail)?,
            [first, ..] if in_word(first) || b"$+-".contains(first) => {
                let (word, tail) = word(rest, 1);
                (Token::Word(word), tail)
            }
            [other, ..] => {
                return Err(Fault::about("unexpected character", other.escape_ascii().to_string()));
            }
        };
        tokens.push(token);
    }
}

fn in_word(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_.".contains(byte) || !byte.is_ascii()
}

fn word(text: &[u8], known: usize) -> (String, &[u8]) {
    let length = known + text[known..].iter().take_while(|byte| in_word(byte)).count();
    (String::from_utf8_lossy(&text[..length]).into_owned(), &text[length..])
}

fn string(quote: u8, mut rest: &[u8]) -> Result<(Token, &[u8]), Fault> {
    let mut text = Vec::new();
    loop {
        rest = match rest {
            [] => return Err(Fault::new("a string lacks its closing quote")),
            [end, tail @ ..] if *end == quote => return Ok((Token::Text(text), tail)),
            [b'\\', tail @ ..] if quote == b'"' => {
                escape(tail, &mut text).ok_or(Fault::new("a string has an unknown `\\` escape"))?
            }
            [byte, tail @ ..] => {
                text.push(*byte);
                tail
            }
        };
    }
}

/// Appends what the escape at the start of `rest` stands for, and returns what follows it.
fn escape<'a>(rest: &'a [u8], text: &mut Vec<u8>) -> Option<&'a [u8]> {
    let number = |from: usize, to: usize, radix: u32| {
        u32::from_str_radix(str::from_utf8(rest.get(from..to)?).ok()?, radix).ok()
    };
    let length = match rest.first()? {
        kind @ (b'u' | b'U') => {
            let length = if *kind == b'u' { 5 } else { 9 };
            text.extend(char::from_u32(number(1, length, 16)?)?.to_string().bytes());
            length
        }
        b'x' => {
            text.push(number(1, 3, 16)?.try_into().ok()?);
            3
        }
        b'0'..=b'7' => {
            text.push(number(0, 3, 8)?.try_into().ok()?);
            3
        }
        letter => {
            let known = b"abfnrtv\\\"".iter().position(|known| known == letter)?;
            text.push(b"\x07\x08\x0c\n\r\t\x0b\\\""[known]);
            1
        }
    };
    rest.get(length..)
}

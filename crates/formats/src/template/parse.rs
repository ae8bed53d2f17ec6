//! Builds a template's syntax tree.
//!
//! Invariant: the tree is at most `DEPTH_MAX` deep, so walking it cannot overflow the stack.

use std::{iter::Peekable, vec::IntoIter};

use super::{
    Fault,
    functions::Function,
    lex::{Piece, Token, pieces},
    value::Value,
};

/// Far deeper than anyone nests blocks or parentheses.
const DEPTH_MAX: usize = 64;

pub(super) enum Node<'a> {
    Text(&'a [u8]),
    Action(Pipeline),
    Block { kind: BlockKind, head: Pipeline, body: Vec<Node<'a>>, otherwise: Vec<Node<'a>> },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BlockKind {
    If,
    With,
    Range,
}

pub(super) struct Pipeline {
    pub offset: usize,
    /// Those that take the result, which is then not printed.
    pub variables: Vec<String>,
    pub declares: bool,
    /// Each gets the result of the one before as its last argument.
    pub commands: Vec<Vec<Operand>>,
}

pub(super) struct Operand {
    pub term: Term,
    pub fields: Vec<String>,
}

pub(super) enum Term {
    Dot,
    Variable(String),
    Literal(Value),
    Function(Function),
    Group(Pipeline),
}

type Tokens = Peekable<IntoIter<Token>>;

/// What ended a list of nodes.
enum Stop {
    Input,
    End(usize),
    Else(usize, Tokens),
}

pub(super) fn template(text: &[u8]) -> Result<Vec<Node<'_>>, Fault> {
    match nodes(&mut pieces(text)?.into_iter(), 0)? {
        (nodes, Stop::Input) => Ok(nodes),
        (_, Stop::End(offset) | Stop::Else(offset, _)) => {
            Err(Fault::new("`end` or `else` has no `if`, `with` or `range` before it").at(offset))
        }
    }
}

fn nodes<'a>(
    pieces: &mut IntoIter<Piece<'a>>,
    depth: usize,
) -> Result<(Vec<Node<'a>>, Stop), Fault> {
    let mut nodes = Vec::new();
    while let Some(piece) = pieces.next() {
        let (offset, mut tokens) = match piece {
            Piece::Text(text) => {
                nodes.push(Node::Text(text));
                continue;
            }
            Piece::Action { offset, tokens } => (offset, tokens.into_iter().peekable()),
        };
        if tokens.len() == 1 && keyword(&mut tokens, "end") {
            return Ok((nodes, Stop::End(offset)));
        }
        if keyword(&mut tokens, "else") {
            return Ok((nodes, Stop::Else(offset, tokens)));
        }
        nodes.push(match block_kind(&mut tokens) {
            Some(kind) => block(kind, whole(tokens, offset)?, pieces, depth + 1)?,
            None => Node::Action(whole(tokens, offset)?),
        });
    }
    Ok((nodes, Stop::Input))
}

fn keyword(tokens: &mut Tokens, name: &str) -> bool {
    tokens.next_if(|token| matches!(token, Token::Word(word) if word == name)).is_some()
}

fn block_kind(tokens: &mut Tokens) -> Option<BlockKind> {
    [("if", BlockKind::If), ("with", BlockKind::With), ("range", BlockKind::Range)]
        .into_iter()
        .find_map(|(name, kind)| keyword(tokens, name).then_some(kind))
}

fn block<'a>(
    kind: BlockKind,
    head: Pipeline,
    pieces: &mut IntoIter<Piece<'a>>,
    depth: usize,
) -> Result<Node<'a>, Fault> {
    if depth > DEPTH_MAX {
        return Err(Fault::new("blocks are nested too deeply").at(head.offset));
    }
    let unended = || Fault::new("a block lacks its `{{end}}`").at(head.offset);
    let (body, stop) = nodes(pieces, depth)?;
    let otherwise = match stop {
        Stop::Input => return Err(unended()),
        Stop::End(_) => Vec::new(),
        Stop::Else(offset, mut tokens) => match block_kind(&mut tokens) {
            Some(kind) => vec![block(kind, whole(tokens, offset)?, pieces, depth + 1)?],
            None if tokens.len() > 0 => {
                return Err(Fault::new("only `if` or `with` may follow `else`").at(offset));
            }
            None => match nodes(pieces, depth)? {
                (nodes, Stop::End(_)) => nodes,
                (_, Stop::Input | Stop::Else(..)) => return Err(unended()),
            },
        },
    };
    Ok(Node::Block { kind, head, body, otherwise })
}

/// A pipeline that fills the rest of its action.
fn whole(tokens: Tokens, offset: usize) -> Result<Pipeline, Fault> {
    let mut tokens: Vec<Token> = tokens.collect();
    let (names, taken) = match tokens.as_slice() {
        [Token::Word(name), Token::Declare | Token::Assign, ..] => (vec![name.clone()], 2),
        [Token::Word(key), Token::Comma, Token::Word(value), Token::Declare, ..] => {
            (vec![key.clone(), value.clone()], 4)
        }
        _ => (Vec::new(), 0),
    };
    if names.iter().any(|name| !name.starts_with('$') || name.contains('.')) {
        return Err(Fault::new("only a `$variable` can be assigned to").at(offset));
    }
    let declares = tokens.drain(..taken).next_back() == Some(Token::Declare);
    let mut tokens = tokens.into_iter().peekable();
    let pipeline = pipeline(&mut tokens, offset, 0).map_err(|fault| fault.at(offset))?;
    match tokens.next() {
        None => Ok(Pipeline { variables: names, declares, ..pipeline }),
        Some(_) => Err(Fault::new("`)` has no `(` before it").at(offset)),
    }
}

fn pipeline(tokens: &mut Tokens, offset: usize, depth: usize) -> Result<Pipeline, Fault> {
    if depth > DEPTH_MAX {
        return Err(Fault::new("parentheses are nested too deeply"));
    }
    let mut commands = Vec::new();
    let mut command = Vec::new();
    while let Some(token) = tokens.next_if(|token| !matches!(token, Token::Close(_))) {
        match token {
            Token::Pipe => commands.push(std::mem::take(&mut command)),
            Token::Word(word) => command.push(operand(&word)?),
            Token::Text(text) => {
                command.push(Operand { term: Term::Literal(text.into()), fields: Vec::new() });
            }
            Token::Open => {
                let term = Term::Group(pipeline(tokens, offset, depth + 1)?);
                let Some(Token::Close(path)) = tokens.next() else {
                    return Err(Fault::new("`(` lacks its `)`"));
                };
                command.push(Operand { term, fields: fields(&path)? });
            }
            Token::Close(_) | Token::Comma | Token::Declare | Token::Assign => {
                return Err(Fault::new("`,`, `=` or `:=` is out of place"));
            }
        }
    }
    commands.push(command);
    if commands.iter().any(Vec::is_empty) {
        return Err(Fault::new("a value is missing"));
    }
    Ok(Pipeline { offset, variables: Vec::new(), declares: false, commands })
}

fn operand(word: &str) -> Result<Operand, Fault> {
    let (head, path) = word.split_at(word.find('.').unwrap_or(word.len()));
    let term = match head {
        "" => Term::Dot,
        "true" | "false" => Term::Literal(Value::Bool(head == "true")),
        _ if head.starts_with('$') => Term::Variable(head.to_owned()),
        _ if head.starts_with(|c: char| c.is_ascii_digit() || "+-".contains(c)) => {
            // As in Go, a leading zero makes it octal.
            let radix = if word.trim_start_matches(['+', '-']).starts_with('0') { 8 } else { 10 };
            let number = i64::from_str_radix(word, radix);
            let number = number.map_err(|_| Fault::about("not a whole number", word))?;
            Term::Literal(Value::Int(number))
        }
        _ => Term::Function(Function::named(head)?),
    };
    Ok(Operand { term, fields: if word == "." { Vec::new() } else { fields(path)? } })
}

/// `.A.B` as its names.
fn fields(path: &str) -> Result<Vec<String>, Fault> {
    let mut names = path.split('.').map(str::to_owned);
    let before = names.next().unwrap_or_default();
    let names: Vec<String> = names.collect();
    if !before.is_empty() || names.iter().any(String::is_empty) {
        return Err(Fault::about("not a field", path));
    }
    Ok(names)
}

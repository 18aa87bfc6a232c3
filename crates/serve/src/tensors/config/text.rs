//! Protobuf's text format, read with no schema.
//!
//! The crates that read this format need the whole schema as a descriptor, and would reject a setting
//! that is newer than it as a syntax error. Here a reader takes the fields that it knows, and can then
//! name those that are left.

use std::str::FromStr;

/// How deeply messages may be nested. A configuration needs six levels.
const DEEPEST: usize = 16;

/// What is wrong with a text, starting with the number of its line.
pub(super) type Parsed<T> = Result<T, String>;

/// The fields of a message, in their order. A list counts as one field for each of its values.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Message(Vec<Field>);

#[derive(Debug, PartialEq)]
pub(super) struct Field {
    pub name: String,
    line: usize,
    value: Value,
}

#[derive(Debug, PartialEq)]
enum Value {
    /// A number, a boolean or a constant.
    Word(String),
    Text(String),
    Message(Message),
}

impl Message {
    pub fn parse(text: &str) -> Parsed<Self> {
        let mut parser = Parser { rest: text, line: 1 };
        parser.message(None, 0).map_err(|problem| format!("line {}: {problem}", parser.line))
    }

    /// Takes every field of this name, and reads each.
    pub fn all<T>(&mut self, name: &str, read: impl FnMut(Field) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.0.extract_if(.., |field| field.name == name).map(read).collect()
    }

    /// Takes and reads a field that may be there once.
    pub fn one<T>(
        &mut self,
        name: &str,
        read: impl FnOnce(Field) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        let mut fields = self.all(name, Ok)?.into_iter();
        match (fields.next(), fields.next()) {
            (_, Some(second)) => Err(second.problem("is given twice")),
            (first, None) => first.map(read).transpose(),
        }
    }

    /// The fields that have not been taken.
    pub fn rest(self) -> impl Iterator<Item = Field> {
        self.0.into_iter()
    }
}

impl Field {
    /// A complaint about this field.
    pub fn problem(&self, what: impl std::fmt::Display) -> String {
        format!("line {}: `{}` {what}", self.line, self.name)
    }

    /// Whether it says what leaving it out says.
    pub fn is_default(&self) -> bool {
        matches!(&self.value, Value::Word(word) if boolean(word) == Some(false))
            || matches!(&self.value, Value::Text(text) if text.is_empty())
    }

    pub fn message(self) -> Parsed<Message> {
        match self.value {
            Value::Message(message) => Ok(message),
            _ => Err(self.problem("must be a block in braces")),
        }
    }

    pub fn text(self) -> Parsed<String> {
        match self.value {
            Value::Text(text) => Ok(text),
            _ => Err(self.problem("must be text in quotes")),
        }
    }

    /// Reads a value that has no quotes. `expected` ends the sentence "it must be".
    pub fn word<T>(self, expected: &str, read: impl FnOnce(&str) -> Option<T>) -> Parsed<T> {
        let value = if let Value::Word(word) = &self.value { read(word) } else { None };
        value.ok_or_else(|| self.problem(format_args!("must be {expected}")))
    }

    pub fn number<T: FromStr>(self) -> Parsed<T> {
        self.word("a whole number that is neither negative nor too large", integer)
    }
}

/// A decimal number. Protobuf would read one that starts with 0 as octal, which nobody means.
pub(super) fn integer<T: FromStr>(word: &str) -> Option<T> {
    word.parse().ok().filter(|_| word == "0" || !word.starts_with('0'))
}

fn boolean(word: &str) -> Option<bool> {
    match word {
        "true" | "True" | "t" | "1" => Some(true),
        "false" | "False" | "f" | "0" => Some(false),
        _ => None,
    }
}

struct Parser<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Parser<'a> {
    fn take_while(&mut self, is_taken: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|c| !is_taken(c)).unwrap_or(self.rest.len()));
        self.line += taken.matches('\n').count();
        taken
    }

    /// The next character that is neither a blank nor in a comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.take_while(char::is_whitespace);
            match self.rest.chars().next() {
                Some('#') => self.take_while(|c| c != '\n'),
                next => return next,
            };
        }
    }

    fn eat(&mut self, sign: char) -> bool {
        let is_next = self.peek() == Some(sign);
        self.rest = &self.rest[usize::from(is_next)..];
        is_next
    }

    fn unexpected(&mut self, expected: &str) -> String {
        match self.peek() {
            Some(found) => format!("expected {expected}, and found {found:?}"),
            None => format!("expected {expected}, but the file ends"),
        }
    }

    fn word(&mut self, expected: &str) -> Parsed<String> {
        self.peek();
        match self.take_while(|c| c.is_ascii_alphanumeric() || "_+-.".contains(c)) {
            "" => Err(self.unexpected(expected)),
            word => Ok(word.into()),
        }
    }

    /// Reads fields up to the bracket `end`, or to the end of the text.
    fn message(&mut self, end: Option<char>, depth: usize) -> Parsed<Message> {
        if depth > DEEPEST {
            return Err("the blocks are nested too deeply".into());
        }
        let mut fields = Vec::new();
        while !end.map_or(self.peek().is_none(), |end| self.eat(end)) {
            let name = self.word(if end.is_some() {
                "a setting or a closing brace"
            } else {
                "a setting"
            })?;
            self.eat(':');
            let is_list = self.eat('[');
            while !(is_list && self.eat(']')) {
                self.peek();
                fields.push(Field {
                    name: name.clone(),
                    line: self.line,
                    value: self.value(depth)?,
                });
                if !is_list {
                    break;
                } else if !self.eat(',') && self.peek() != Some(']') {
                    return Err(self.unexpected("',' or ']'"));
                }
            }
            _ = self.eat(',') || self.eat(';');
        }
        Ok(Message(fields))
    }

    fn value(&mut self, depth: usize) -> Parsed<Value> {
        for (start, end) in [('{', '}'), ('<', '>')] {
            if self.eat(start) {
                return self.message(Some(end), depth + 1).map(Value::Message);
            }
        }
        if !matches!(self.peek(), Some('"' | '\'')) {
            return self.word("a value").map(Value::Word);
        }
        // Strings that follow each other are one, and their escapes stand for bytes.
        let mut bytes = Vec::new();
        while let Some(quote @ ('"' | '\'')) = self.peek() {
            self.eat(quote);
            loop {
                bytes.extend(self.take_while(|c| ![quote, '\\', '\n'].contains(&c)).bytes());
                let Some(escaped) = self.rest.strip_prefix('\\') else { break };
                self.rest =
                    unescape(escaped, &mut bytes).ok_or("a backslash starts no valid escape")?;
            }
            self.rest = self.rest.strip_prefix(quote).ok_or("a quote is not closed on its line")?;
        }
        String::from_utf8(bytes).map(Value::Text).map_err(|_| "a string is not UTF-8".into())
    }
}

/// Adds what the text after a backslash stands for, and returns the text after that.
fn unescape<'a>(text: &'a str, bytes: &mut Vec<u8>) -> Option<&'a str> {
    let first = text.chars().next()?;
    if let Some(index) = "abfnrtv\\'\"?".find(first) {
        bytes.push(b"\x07\x08\x0c\n\r\t\x0b\\'\"?"[index]);
        return Some(&text[1..]);
    }
    let (digits, radix, most) = match first {
        'x' => (&text[1..], 16, 2),
        'u' => (&text[1..], 16, 4),
        'U' => (&text[1..], 16, 8),
        _ => (text, 8, 3),
    };
    let count = digits.chars().take(most).take_while(|c| c.is_digit(radix)).count();
    let code = u32::from_str_radix(&digits[..count], radix).ok()?;
    match first {
        'u' | 'U' => bytes.extend(char::from_u32(code)?.encode_utf8(&mut [0; 4]).bytes()),
        _ => bytes.push(code.try_into().ok()?),
    }
    Some(&digits[count..])
}

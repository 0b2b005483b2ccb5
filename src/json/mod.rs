//! Skims JSON where it lies in its bytes. Numbers keep their digits, and records their text.

mod tree;

use std::borrow::Cow;
use std::sync::LazyLock;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use memchr::memmem::Finder;

pub use tree::Json;

/// How deep jiter follows arrays and objects.
pub const MAX_DEPTH: usize = 200;

pub fn reader(text: &[u8]) -> Jiter<'_> {
    Jiter::new(text).with_allow_inf_nan()
}

/// Steps over the value that `peek` found, and returns its text.
#[inline(always)]
pub fn skip<'a>(reader: &mut Jiter<'a>, peek: Peek) -> Result<&'a [u8], JiterError> {
    let start = reader.current_index();
    reader.known_skip(peek)?;
    Ok(reader.slice_to_current(start))
}

/// Says whether the text is one valid value.
pub fn check(text: &[u8]) -> Result<(), Malformed> {
    let mut reader = reader(text);
    reader.next_skip().and_then(|()| reader.finish()).or_else(|_| Json::parse(text.to_vec()).map(drop))
}

/// A string's contents, or any other value's own text.
#[inline(always)]
pub fn unquote(raw: &[u8]) -> Cow<'_, [u8]> {
    match raw {
        [b'"', inner @ .., b'"'] if !inner.contains(&b'\\') => Cow::Borrowed(inner),
        [b'"', ..] => Cow::Owned(Jiter::new(raw).next_str().unwrap_or_default().into()),
        _ => Cow::Borrowed(raw),
    }
}

pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Joins values into an array.
pub fn array<T: AsRef<[u8]>>(values: impl IntoIterator<Item = T>) -> Vec<u8> {
    let mut text = vec![b'['];
    for value in values {
        if text.len() > 1 {
            text.push(b',');
        }
        text.extend_from_slice(value.as_ref());
    }
    text.push(b']');
    text
}

/// A copy in which each lone surrogate is `\u0000`, or none if there is no such thing.
///
/// jiter refuses lone surrogates, which APIs produce by cutting strings in the middle of an emoji.
/// The replacement has the same length, so that positions hold in both texts, and it later becomes
/// U+FFFD just as a real NUL does.
pub fn mend_surrogates(text: &[u8]) -> Option<Vec<u8>> {
    static UNIT_ESCAPE: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\\u"));
    let unit = |at: usize| {
        let hex = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(std::str::from_utf8(hex).ok()?, 16).ok()
    };
    let (mut mended, mut at) = (None, 0);
    while let Some(found) = text.get(at..).and_then(|rest| UNIT_ESCAPE.find(rest)) {
        at += found;
        let is_itself_escaped = text[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        at += match (unit(at), unit(at + 6)) {
            _ if is_itself_escaped => 2,
            (Some(0xD800..0xDC00), Some(0xDC00..0xE000)) => 12,
            (Some(0xD800..0xE000), _) => {
                mended.get_or_insert_with(|| text.to_vec())[at + 2..at + 6].fill(b'0');
                6
            }
            _ => 2,
        };
    }
    mended
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the JSON ends before it is complete")]
    CutOff,
    #[error("the JSON is nested more than {MAX_DEPTH} levels deep, which is the limit")]
    TooDeep,
    #[error("not valid JSON ({0})")]
    Syntax(String),
}

impl From<JiterError> for Malformed {
    fn from(error: JiterError) -> Self {
        use JsonErrorType::*;
        match error.error_type {
            JiterErrorType::JsonError(RecursionLimitExceeded) => Self::TooDeep,
            JiterErrorType::JsonError(
                EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
            ) => Self::CutOff,
            other => Self::Syntax(format!("{other} at byte {}", error.index)),
        }
    }
}

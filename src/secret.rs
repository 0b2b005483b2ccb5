//! Masks secrets by value, in every spelling that an API is likely to echo.

use std::sync::{PoisonError, RwLock};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Everything that RFC 3986 does not call unreserved.
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const MASK: &str = "***";

/// A shorter secret is masked only as a whole word: a password of `x` must not garble a message.
const DISTINCTIVE_LENGTH: usize = 8;

/// Longest first, so that a secret which contains another is masked whole.
static SPELLINGS: RwLock<Vec<(String, Class)>> = RwLock::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    Credential,
    /// What some other variable brought. It is masked in messages only.
    Variable,
}

/// Whether a field of this name, where nothing else says what it is, most likely holds a secret.
pub fn is_suggested_by(name: &str) -> bool {
    const WHOLE: &str = "key sig auth code appid pass";
    const PARTS: &str = "token secret passw passphrase passcode pwd apikey accesskey subscriptionkey privatekey \
        signature assertion authorization cookie credential";
    const CURSORS: &str = "pagetoken startpagetoken pagingtoken paginationtoken synctoken continuationtoken \
        skiptoken deltatoken";
    const OF_SETTINGS: &str = "type format url uri method";
    let name = crate::text::plain(name);
    let is_cursor = name == "nexttoken" || CURSORS.split(' ').any(|word| word == name.trim_start_matches("next"));
    let is_setting = OF_SETTINGS.split(' ').any(|ending| name.ends_with(ending));
    let has_part = PARTS.split(' ').any(|word| name.contains(word));
    WHOLE.split(' ').any(|word| word == name) || (has_part && !is_cursor && !is_setting)
}

pub fn register(secret: &str) {
    add(secret, Class::Credential);
}

fn add(secret: &str, class: Class) {
    if secret.trim().is_empty() {
        return;
    }
    let encoded = utf8_percent_encode(secret, RESERVED).to_string();
    let quoted = serde_json::Value::from(secret).to_string();
    let in_json = &quoted[1..quoted.len() - 1];
    let mut spellings = vec![
        secret.to_owned(),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        lowercase_escapes(&encoded),
        encoded.replace("%2F", "/"),
        encoded.replace('%', "%25"),
        encoded,
        in_json.replace('/', "\\/"),
        in_json.to_owned(),
    ];
    if secret.len() >= DISTINCTIVE_LENGTH {
        spellings.extend([STANDARD_NO_PAD.encode(secret), URL_SAFE_NO_PAD.encode(secret)]);
    }
    let mut known = SPELLINGS.write().unwrap_or_else(PoisonError::into_inner);
    known.extend(spellings.into_iter().map(|spelling| (spelling, class)));
    known.sort_by(|a, b| b.0.len().cmp(&a.0.len()).then_with(|| a.cmp(b)));
    known.dedup();
}

/// Registers what a `${…}` brought, if it is long enough to be a secret. A URL keeps its origin.
pub fn register_variable(value: &str) {
    let private = match value.split_once("://") {
        Some((_, rest)) if url::Url::parse(value).is_ok() => {
            let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
            if let Some((credentials, _)) = authority.rsplit_once('@') {
                register(credentials.split_once(':').map_or(credentials, |(_, password)| password));
            }
            tail.trim_start_matches('/')
        }
        _ => value,
    };
    if private.len() >= DISTINCTIVE_LENGTH {
        add(private, Class::Variable);
    }
}

pub fn mask(text: &str) -> String {
    mask_up_to(Class::Variable, text)
}

/// For stored text that is used again, in which a shop's name or the like must survive.
pub fn mask_credentials(text: &str) -> String {
    mask_up_to(Class::Credential, text)
}

/// Whether the text is a credential and nothing more. A short one could as well be a page's number.
pub fn is_credential(text: &str) -> bool {
    text.len() >= DISTINCTIVE_LENGTH
        && mask_credentials(text).trim_start_matches("Bearer ").trim_end_matches('=') == MASK
}

fn mask_up_to(most: Class, text: &str) -> String {
    let spellings = SPELLINGS.read().unwrap_or_else(PoisonError::into_inner);
    spellings.iter().filter(|(_, class)| *class <= most).fold(text.to_owned(), |text, (spelling, _)| {
        if !text.contains(spelling.as_str()) {
            text
        } else if spelling.len() >= DISTINCTIVE_LENGTH {
            text.replace(spelling.as_str(), MASK)
        } else {
            mask_word(&text, spelling)
        }
    })
}

fn mask_word(text: &str, word: &str) -> String {
    let continues = |c: char| c.is_alphanumeric() || c == '_';
    let (mut masked, mut copied) = (String::new(), 0);
    for (start, _) in text.match_indices(word) {
        let end = start + word.len();
        if !text[..start].ends_with(continues) && !text[end..].starts_with(continues) {
            masked.push_str(&text[copied..start]);
            masked.push_str(MASK);
            copied = end;
        }
    }
    masked + &text[copied..]
}

fn lowercase_escapes(encoded: &str) -> String {
    let mut parts = encoded.split('%');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| format!("{text}%{}{}", part[..2].to_lowercase(), &part[2..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_however_it_is_encoded() {
        register("s3cr3t/canary+42");
        for echo in ["s3cr3t/canary+42", "s3cr3t%2Fcanary%2B42", "s3cr3t%2fcanary%2b42", "s3cr3t\\/canary+42"] {
            assert_eq!(mask(&format!("bad key {echo}.")), "bad key ***.");
        }
        assert_eq!(mask(&STANDARD_NO_PAD.encode("s3cr3t/canary+42")), "***");
    }

    #[test]
    fn a_cursor_or_a_setting_is_not_taken_for_a_secret() {
        for name in ["page_access_token", "statuspage_token", "nextcloud_token", "sync_secret", "X-Api-Key"] {
            assert!(is_suggested_by(name), "{name}");
        }
        for name in ["pageToken", "next_page_token", "NextToken", "$skiptoken", "token_type", "sort_key"] {
            assert!(!is_suggested_by(name), "{name}");
        }
    }

    #[test]
    fn a_short_secret_leaves_longer_words_alone() {
        register("zq");
        assert_eq!(mask("zq zqa azq (zq)"), "*** zqa azq (***)");
    }

    #[test]
    fn a_url_variable_keeps_its_origin() {
        register_variable("https://hooks.example/services/T0/B0/abcdef");
        assert_eq!(mask("POST https://hooks.example/services/T0/B0/abcdef"), "POST https://hooks.example/***");
    }
}

//! Keeping the secrets in URLs out of messages and file names.
//!
//! These functions take text as people type it, which need not be a valid URL: a password may have
//! an unescaped `/` or `@`. They also take a list of `name=value` properties, such as a GStreamer
//! pipeline. Both are called an address here.
//!
//! ```
//! use trt_fetch::url;
//!
//! let address = "rtsp://admin:hunter2@camera/door?channel=1&token=abcd";
//! assert_eq!(url::hide(address), "rtsp://***@camera/door?channel=1&token=***");
//! assert_eq!(url::hide_in("hunter2 was refused", address), "*** was refused");
//! ```

use std::{ops::Range, path::Path};

/// A parameter with one of these in its name is a secret.
const SECRET_NAMES: [&str; 9] =
    ["pas", "pw", "psw", "token", "secret", "key", "auth", "sig", "credential"];

/// A parameter whose name ends in one of these is a password, which could be guessed from a digest.
const PASSWORD_NAMES: [&str; 9] =
    ["pas", "pass", "passwd", "password", "passphrase", "pw", "pwd", "psw", "secret"];

/// The scheme of a URL, such as `rtsp`, in lower case. `None` if the text does not start with one.
pub fn scheme(text: &str) -> Option<String> {
    let (scheme, _) = text.split_once("://")?;
    let is_word = !scheme.is_empty() && scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    is_word.then(|| scheme.to_lowercase())
}

/// Whether the text may be meant as a URL or a pipeline, even if it is mistyped.
pub fn may_be_meant(text: &str) -> bool {
    text.contains("://") || text.contains('!') || mistyped_login(text).is_some()
}

/// What follows the first colon in `user:password@host` or `rtsp:/user:password@host`.
fn mistyped_login(text: &str) -> Option<Range<usize>> {
    let (login, _) = text.split(char::is_whitespace).next()?.rsplit_once('@')?;
    let (first, _) = login.split_once(':').filter(|_| !text.contains("://"))?;
    (!first.contains('/')).then_some(first.len() + 1..login.len())
}

/// An address with `***` in place of each of its [`secrets`].
pub fn hide(text: &str) -> String {
    without(text, secrets(text))
}

/// Hides the user, the password and the whole query of every URL in a message.
///
/// This is for text whose URLs are not known in advance. Where one is, [`hide_in`] also finds its
/// secrets outside the URL, and leaves the harmless parameters.
///
/// ```
/// let shown = trt_fetch::url::hide_all("cannot read https://me:pw@host/a?x=1: timeout");
/// assert_eq!(shown, "cannot read https://***@host/a?***: timeout");
/// ```
pub fn hide_all(text: &str) -> String {
    let hide = |word: &str| {
        let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
        let address = rest.trim_end_matches([' ', '\n', ':', ',', '\'', '"']);
        let punctuation = &rest[address.len()..];
        let shown = match (address.rfind('@'), address.find('?')) {
            // The password has a `?`, or else the query has an `@`.
            (Some(at), Some(query)) if query < at => "***".into(),
            (Some(at), Some(query)) => format!("***{}?***", &address[at..query]),
            (Some(at), None) => format!("***{}", &address[at..]),
            (None, Some(query)) => format!("{}?***", &address[..query]),
            (None, None) => address.into(),
        };
        format!("{scheme}://{shown}{punctuation}")
    };
    text.split_inclusive([' ', '\n']).map(hide).collect()
}

/// An address without its login and passwords, to be hashed into a name that identifies it.
///
/// A password could be guessed from such a hash. A `key` or a `token` stays, since it may be all
/// that tells two files apart. The result is therefore not fit to show.
pub fn identity(text: &str) -> String {
    without(text, values(text, |name| PASSWORD_NAMES.iter().any(|end| name.ends_with(end))))
}

/// The text with `***` for each range. The ranges are in order, and may overlap.
fn without(text: &str, secrets: Vec<Range<usize>>) -> String {
    let mut shown = String::new();
    let mut from = 0;
    for secret in secrets {
        if secret.start >= from {
            shown += &text[from..secret.start];
            shown += "***";
        }
        from = from.max(secret.end);
    }
    shown + &text[from..]
}

/// Whether an address has any [`secrets`].
pub fn has_secrets(text: &str) -> bool {
    !secrets(text).is_empty()
}

/// A message without the secrets of `address`, which it may quote in any form.
pub fn hide_in(message: &str, address: &str) -> String {
    let mut message = message.replace(address, &hide(address));
    for secret in secrets(address).into_iter().map(|range| &address[range]) {
        let password = secret.split_once(':').map_or(secret, |(_, password)| password);
        // A shorter secret would also match parts of ordinary words.
        for form in [secret, password].into_iter().filter(|form| form.len() > 3) {
            message = message.replace(form, "***");
        }
    }
    hide(&message)
}

/// The byte ranges of the secrets in an address, in the order of their starts. They may overlap.
///
/// A secret is a `user:password`, or the value of a parameter with a name like `pwd` or `token`.
pub fn secrets(text: &str) -> Vec<Range<usize>> {
    values(text, |name| SECRET_NAMES.iter().any(|secret| name.contains(secret)))
}

/// The ranges of the logins, and of the values of the parameters whose names are `wanted`.
/// `wanted` gets each name in lower case.
fn values(text: &str, wanted: impl Fn(&str) -> bool) -> Vec<Range<usize>> {
    // Within a pipeline or a message, a URL ends at a space or a quote.
    let is_url = scheme(text).is_some();
    let ends = |c: char| !is_url && (c.is_whitespace() || c == '"');
    let mut found = Vec::from_iter(mistyped_login(text));
    for (at, mark) in text.match_indices("://") {
        let start = at + mark.len();
        let rest = text[start..].split(ends).next().unwrap_or_default();
        let host = rest.split(['/', '?']).next().unwrap_or_default();
        // People leave `/` and `@` in passwords unescaped, but a path may have an `@` too.
        let is_web = text[..at].to_lowercase().trim_end_matches('s').ends_with("http");
        let has_no_port =
            host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_err());
        let within = if is_web && (!has_no_port || host.contains('@')) { host } else { rest };
        found.extend(within.rfind('@').map(|end| start..start + end));
    }
    for (at, _) in text.match_indices('=') {
        let word = text[..at].rsplit(ends).next().unwrap_or_default();
        let is_in_url = is_url || word.contains("://");
        // A pipeline's property may have spaces around its `=`.
        let (before, value) = match (&text[..at], &text[at + 1..]) {
            (before, after) if !is_in_url => (before.trim_end(), after.trim_start()),
            parts => parts,
        };
        let name = before.rsplit(|c: char| !c.is_alphanumeric() && !"-_".contains(c)).next();
        let name = name.unwrap_or_default().to_lowercase();
        // Some cameras take `u=admin&p=secret`.
        if wanted(&name) || name == "p" && (text.contains("u=") || text.contains("user=")) {
            let start = text.len() - value.len();
            let len = match is_in_url {
                true => value.find(|c| c == '&' || ends(c)),
                false => end_of_property(value),
            };
            // Xiongmai's recorders join their parameters with `_`.
            let value = value[..len.unwrap_or(value.len())].split("_channel=").next();
            found.push(start..start + value.unwrap_or_default().len());
        }
    }
    found.sort_by_key(|range| range.start);
    found
}

/// Where a property's value ends, which is at the first space that is neither quoted nor escaped.
fn end_of_property(value: &str) -> Option<usize> {
    let mut quote = None;
    let mut is_escaped = false;
    value.find(|c: char| {
        match c {
            _ if std::mem::take(&mut is_escaped) => {}
            '\\' => is_escaped = true,
            _ if quote == Some(c) => quote = None,
            '"' | '\'' => quote = quote.or(Some(c)),
            _ => return quote.is_none() && c.is_whitespace(),
        }
        false
    })
}

/// The host and the port of a URL that can be requested.
///
/// ```
/// assert_eq!(trt_fetch::url::host("https://me:pw@host:8/a?b").as_deref(), Some("host:8"));
/// ```
pub fn host(url: &str) -> Option<String> {
    let bare = split_login(url).map_or(url.into(), |(bare, _)| bare);
    let uri: ureq::http::Uri = escape(&bare).parse().ok()?;
    Some(uri.authority().filter(|it| !it.host().is_empty())?.to_string())
}

/// The host and each part of the path, made fit to be file names. None has a secret, or is `..`.
///
/// ```
/// assert_eq!(trt_fetch::url::parts("http://me:pw@host/a/b%20c.jpg"), ["host", "a", "b c.jpg"]);
/// ```
pub fn parts(url: &str) -> Vec<String> {
    let shown = hide(url);
    let rest = shown.split_once("://").map_or("", |(_, rest)| rest).trim_start_matches("***@");
    let clean = |part: &str| -> String {
        let part = unescape(part);
        let keep = |c: char| if c.is_alphanumeric() || " .-".contains(c) { c } else { '_' };
        let letters: Vec<_> = part.chars().map(keep).collect();
        let end: String = letters[letters.len().saturating_sub(60)..].iter().collect();
        end.trim_start_matches('.').into()
    };
    let path = rest.split(['?', '#']).next().unwrap_or_default();
    path.split('/').map(clean).filter(|part| !part.is_empty()).collect()
}

/// Percent-encodes what cannot be in a URL, such as spaces. What is already encoded stays as it is.
pub fn escape(url: &str) -> String {
    percent_encode(url.as_bytes(), b"%:/?#[]@!$&'()*+,;=")
}

/// The `file://` URL of an absolute path.
pub fn of_file(path: &Path) -> String {
    format!("file://{}", percent_encode(path.as_os_str().as_encoded_bytes(), b"/"))
}

/// Percent-encodes all but letters, digits, `-._~` and `kept`.
fn percent_encode(bytes: &[u8], kept: &[u8]) -> String {
    let is_kept =
        |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~".contains(byte) || kept.contains(byte);
    let one =
        |byte| if is_kept(byte) { char::from(*byte).to_string() } else { format!("%{byte:02X}") };
    bytes.iter().map(one).collect()
}

/// Splits a URL into the URL without its `user:password`, and that login with its escapes decoded.
pub fn split_login(url: &str) -> Option<(String, String)> {
    let start = url.find("://")? + 3;
    let login = secrets(url).into_iter().find(|secret| secret.start == start)?;
    Some(([&url[..start], &url[login.end + 1..]].concat(), unescape(&url[login])))
}

fn unescape(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_cameras_put_them() {
        for (given, shown) in [
            ("rtsp://admin:hunter2@cam:554/a", "rtsp://***@cam:554/a"),
            ("rtsp://admin:12/hu @ter2@cam/a", "rtsp://***@cam/a"),
            ("http://admin:hun/ter2@cam/a.jpg", "http://***@cam/a.jpg"),
            ("http://admin:hunter2@cam/a@2x.jpg", "http://***@cam/a@2x.jpg"),
            ("https://host:8443/logo@2x.png", "https://host:8443/logo@2x.png"),
            (
                "http://cam/v.cgi?user=a&loginPWD=hunter2&n=1",
                "http://cam/v.cgi?user=a&loginPWD=***&n=1",
            ),
            ("http://cam/v?loginpas=hunter2&pw=hunter2", "http://cam/v?loginpas=***&pw=***"),
            ("rtsp://cam/user=a_password=hunter2_n=1", "rtsp://cam/user=a_password=***"),
            ("rtspsrc location=rtsp://a:hunter2@cam/ ! x", "rtspsrc location=rtsp://***@cam/ ! x"),
            ("rtspsrc user-pw=\"hunter2 b\" ! x", "rtspsrc user-pw=*** ! x"),
            ("rtsp://cam/password=hunter2_channel=2", "rtsp://cam/password=***_channel=2"),
            ("http://cam/v.mjpg?u=admin&p=hunter2", "http://cam/v.mjpg?u=admin&p=***"),
            ("http://host/a.jpg?p=2", "http://host/a.jpg?p=2"),
            ("rtsp:/admin:hunter2@cam/a", "rtsp:***@cam/a"),
            ("admin:hunter2@cam/a", "admin:***@cam/a"),
            ("rtspsrc user-pw = hunter2 ! x", "rtspsrc user-pw = *** ! x"),
            ("rtspsrc user-pw=a&hunter2 ! x", "rtspsrc user-pw=*** ! x"),
            ("rtspsrc user-pw='a hunter2' ! x", "rtspsrc user-pw=*** ! x"),
            (r#"rtspsrc user-pw="a\" hunter2" ! x"#, "rtspsrc user-pw=*** ! x"),
            (r"rtspsrc user-pw=a\ hunter2 ! x", "rtspsrc user-pw=*** ! x"),
            (
                "src location=http://cam/?pw=hunter2&n=1 ! x",
                "src location=http://cam/?pw=***&n=1 ! x",
            ),
        ] {
            assert_eq!(hide(given), shown);
            assert_eq!(hide_in(&format!("at {given}"), given), format!("at {shown}"));
            assert_eq!(identity(given), shown);
            assert!(!parts(given).concat().contains("ter2"));
        }
        let login = split_login("http://me:p%40s@s@cam/a@b").unwrap();
        assert_eq!(login, ("http://cam/a@b".into(), "me:p@s@s".into()));
        assert_eq!(identity("http://a:b@host/?key=cat.jpg"), "http://***@host/?key=cat.jpg");
        assert_eq!(hide_in("bad hunter2", "rtsp://a:hunter2@cam"), "bad ***");
    }

    #[test]
    fn a_url_cannot_name_another_folder() {
        assert_eq!(
            parts("http://a:b@host:80/../x%2F..%2Fy%20z.JPG?w=1"),
            ["host_80", "x_.._y z.JPG"]
        );
    }

    #[test]
    fn a_url_keeps_its_host_and_path_and_loses_its_secrets() {
        for (text, shown) in [
            ("read https://me:p@ss/word@host/a: no", "read https://***@host/a: no"),
            ("'http://host/a?token=secret' is bad?", "'http://host/a?***' is bad?"),
            ("http://me:secret@host/a?key=secret", "http://***@host/a?***"),
            ("http://me:sec?ret@host/a", "http://***"),
            ("me@host has http://host/a", "me@host has http://host/a"),
        ] {
            assert_eq!(hide_all(text), shown);
            assert_eq!(hide_all(shown), shown);
        }
    }
}

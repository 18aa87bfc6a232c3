//! Who may use a [`Site`] or a server.

use std::net::IpAddr;

use axum::http::{StatusCode, request::Parts, uri::Authority};
use subtle::ConstantTimeEq;

use crate::{Error, Refusal, Site};

/// The fewest letters of a good token or key. Nothing limits how often one may be guessed.
pub(crate) const SHORTEST_TOKEN: usize = 16;

pub(crate) struct SiteGuard {
    token: Option<String>,
    open_paths: &'static [&'static str],
}

impl SiteGuard {
    pub fn new(site: &Site) -> Result<Self, Error> {
        let is_strong = |token: &String| token.len() >= SHORTEST_TOKEN && can_be_sent(token);
        match site.token.as_ref().map_or(site.address.ip().is_loopback(), is_strong) {
            true => Ok(Self { token: site.token.clone(), open_paths: site.open_paths }),
            false => Err(Error::NeedsToken { address: site.address, letters: SHORTEST_TOKEN }),
        }
    }

    pub fn check(&self, request: &Parts) -> Result<(), Refusal> {
        let host = header(request, "host").unwrap_or_default();
        if self.token.is_none() && !is_loopback(host) {
            return forbid("with no token, this page answers only at localhost or 127.0.0.1");
        }
        if self.open_paths.contains(&request.uri.path()) {
            return Ok(());
        }
        // Every browser says where a script's request comes from by one of these. A proxy may change
        // `Host`, so the first counts where there is one.
        let is_foreign = match (header(request, "sec-fetch-site"), header(request, "origin")) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, origin) => {
                origin.is_some_and(|it| it.split_once("://").is_none_or(|it| it.1 != host))
            }
        };
        match &self.token {
            _ if is_foreign => forbid("another site may not use this page"),
            Some(token) => check_bearer(request, token, "token as `Authorization: Bearer TOKEN`"),
            None => Ok(()),
        }
    }
}

/// Checks a request to a server. With a key, it must have that key. Without one, it must not come
/// from a web page, since a server has no page of its own.
#[cfg(feature = "server")]
pub(crate) fn check_client(
    request: &Parts,
    key: Option<&str>,
    is_on_loopback: bool,
) -> Result<(), Refusal> {
    if let Some(key) = key {
        return check_bearer(request, key, "API key as `Authorization: Bearer KEY`");
    }
    if header(request, "origin").is_some()
        || header(request, "sec-fetch-site").is_some_and(|site| site != "none")
    {
        return forbid("a web page may not use a server that has no API key");
    }
    // A site can point its own name at this machine. A browser then sends `Origin` with its page's
    // other requests, but nothing marks a `GET`.
    let is_renamed = header(request, "host").is_some_and(|host| !is_loopback(host));
    if is_on_loopback && is_renamed && request.method.is_safe() {
        return forbid("with no API key, this route answers only at localhost or 127.0.0.1");
    }
    Ok(())
}

/// Whether a header can carry this token or key.
pub(crate) fn can_be_sent(secret: &str) -> bool {
    !secret.is_empty() && secret.bytes().all(|it| it.is_ascii_graphic())
}

fn check_bearer(request: &Parts, secret: &str, wanted: &str) -> Result<(), Refusal> {
    let given = header(request, "authorization").and_then(|value| value.split_once(' '));
    let given = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    match secret.as_bytes().ct_eq(given.map_or("", |it| it.1).as_bytes()).into() {
        true => Ok(()),
        false => Err(Refusal::new(StatusCode::UNAUTHORIZED, format_args!("send the {wanted}"))),
    }
}

fn header<'a>(request: &'a Parts, name: &str) -> Option<&'a str> {
    request.headers.get(name).map(|value| value.to_str().unwrap_or("?"))
}

fn forbid(why: &str) -> Result<(), Refusal> {
    Err(Refusal::new(StatusCode::FORBIDDEN, why))
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
    })
}

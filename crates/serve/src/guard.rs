//! Who may use a [`Site`].

use std::net::IpAddr;

use axum::http::{StatusCode, request::Parts, uri::Authority};
use subtle::ConstantTimeEq;

use crate::{Error, Reply, Site};

/// The fewest letters of a token. Nothing limits how often one may be guessed.
const SHORTEST_TOKEN: usize = 16;

pub(crate) struct Guard {
    token: Option<String>,
    open_paths: &'static [&'static str],
}

impl Guard {
    pub fn new(site: &Site) -> Result<Self, Error> {
        let is_strong = |token: &String| {
            token.len() >= SHORTEST_TOKEN && token.bytes().all(|it| it.is_ascii_graphic())
        };
        match site.token.as_ref().map_or(site.address.ip().is_loopback(), is_strong) {
            true => Ok(Self { token: site.token.clone(), open_paths: site.open_paths }),
            false => Err(Error::NeedsToken { address: site.address, letters: SHORTEST_TOKEN }),
        }
    }

    pub fn check(&self, request: &Parts) -> Result<(), Reply> {
        let header = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or("?"));
        let refuse = |why| Err(Reply::error(StatusCode::FORBIDDEN, why));
        let host = header("host").unwrap_or_default();
        if self.token.is_none() && !is_loopback(host) {
            return refuse("with no token, this page answers only at localhost or 127.0.0.1");
        }
        if self.open_paths.contains(&request.uri.path()) {
            return Ok(());
        }
        // Every browser says where a script's request comes from by one of these. A proxy may change
        // `Host`, so the first counts where there is one.
        let is_foreign = match (header("sec-fetch-site"), header("origin")) {
            (Some(site), _) => !matches!(site, "same-origin" | "none"),
            (None, origin) => {
                origin.is_some_and(|it| it.split_once("://").is_none_or(|it| it.1 != host))
            }
        };
        let given = header("authorization").and_then(|value| value.split_once(' '));
        let given =
            given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map_or("", |it| it.1);
        match &self.token {
            _ if is_foreign => refuse("another site may not use this page"),
            Some(token) if !bool::from(token.as_bytes().ct_eq(given.as_bytes())) => {
                Err(Reply::error(
                    StatusCode::UNAUTHORIZED,
                    "send the token as `Authorization: Bearer TOKEN`",
                ))
            }
            _ => Ok(()),
        }
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|it| it.is_loopback())
    })
}

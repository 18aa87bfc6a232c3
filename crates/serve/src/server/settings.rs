//! What a command's flags and a protocol say about a server.

use std::{env, net::SocketAddr, time::Duration};

use axum::{Router, response::Response};

use crate::{
    Error, Refusal, Transport,
    guard::{SHORTEST_TOKEN, can_be_sent},
};

/// The environment variable with the API key. Unlike a flag, `ps` does not show it to other users.
pub const KEY_VARIABLE: &str = "TRT_API_KEY";

/// What holds for all of a server's listeners together.
#[derive(Clone)]
pub struct Settings {
    /// What requests must have as `Authorization: Bearer KEY`. If it is `None`, the key is that in
    /// [`KEY_VARIABLE`], if that is set.
    pub key: Option<String>,
    /// The most connections. A new one then closes the one that has been idle or stalled longest.
    pub connections: usize,
    /// The most bytes in a request's body. A larger one gets 413.
    pub body_bytes: usize,
    /// The most bytes in all the requests and unread replies. A request that would exceed it gets
    /// 503. It is raised to twice `body_bytes` if it is less.
    pub bytes_in_flight: usize,
    /// How long [`Handle::in_time`](crate::Handle::in_time) waits.
    pub timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            key: None,
            connections: Self::connections_for(256),
            body_bytes: 2 << 20,
            bytes_in_flight: 256 << 20,
            timeout: Duration::from_secs(60),
        }
    }
}

impl Settings {
    /// Enough [`connections`](Self::connections) for a full queue, and for 512 clients who are idle or
    /// are being refused.
    pub const fn connections_for(queue: usize) -> usize {
        queue + 512
    }

    /// The key, from the settings or else the environment. An empty one is an error, since it most
    /// likely comes from a secret that is missing.
    pub(super) fn resolve_key(&self) -> Result<Option<String>, Error> {
        let from_environment = || Some(env::var_os(KEY_VARIABLE)?.to_string_lossy().into_owned());
        let Some(key) = self.key.clone().or_else(from_environment) else { return Ok(None) };
        // A key that was read from a file often ends in a newline.
        let key = key.trim();
        if !can_be_sent(key) {
            return Err(Error::BadKey);
        }
        if key.len() < SHORTEST_TOKEN {
            tracing::warn!("an API key of under {SHORTEST_TOKEN} characters can be guessed");
        }
        Ok(Some(key.into()))
    }
}

/// One port, and the protocol that it speaks.
pub struct Listener {
    /// Where it listens. With port 0 the system chooses a port.
    pub address: SocketAddr,
    /// The version of HTTP.
    pub transport: Transport,
    /// The routes. A request's body is under the limits whichever way a handler reads it, so tonic
    /// needs no limit of its own. A handler that may take long must first read or drop the body.
    pub router: Router,
    /// Whether a path is open to everyone, as that of a health check is.
    pub is_open: fn(path: &str) -> bool,
    /// Renders the refusals of the server and of the handlers, as [`Refusal::json`] does.
    pub refuse: fn(Refusal, path: &str) -> Response,
}

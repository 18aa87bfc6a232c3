//! Downloads.

use std::time::Duration;

use ureq::{
    Agent, Body,
    http::Response,
    tls::{RootCerts, TlsConfig},
};

use crate::source::address;

#[derive(Clone)]
pub struct Client(Agent);

impl Client {
    /// It gives up on a server that is silent for `patience`.
    pub fn new(patience: Duration) -> Self {
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .user_agent(concat!("yolo-infer/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(Some(patience))
            .timeout_per_read(Some(patience));
        Self(config.build().into())
    }

    pub fn get(&self, url: &str) -> Result<Response<Body>, String> {
        let escaped = address::escape(url.as_bytes(), b"%:/?#[]@!$&'()*+,;=");
        self.0.get(escaped).call().map_err(|error| address::hide_in(&error.to_string(), url))
    }
}

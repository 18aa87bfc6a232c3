//! Downloads.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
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
        let (bare, login) = address::split_login(url).unzip();
        let bare = bare.as_deref().unwrap_or(url).as_bytes();
        let mut request = self.0.get(address::escape(bare, b"%:/?#[]@!$&'()*+,;="));
        if let Some(login) = login {
            request = request.header("authorization", format!("Basic {}", STANDARD.encode(login)));
        }
        request.call().map_err(|error| address::hide_in(&error.to_string(), url))
    }
}

//! The HTTP client.

use std::{
    fmt,
    io::{self, Read},
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use ureq::{
    Agent, BodyReader, RequestBuilder,
    config::ConfigBuilder,
    tls::{RootCerts, TlsConfig},
    typestate::AgentScope,
};

use crate::{Error, Result, url};

/// The longest that the whole of a response to [`Client::get`] may take.
const TIME_LIMIT: Duration = Duration::from_secs(600);
const POSTING_LIMIT: Duration = Duration::from_secs(60);

/// The settings that every request shares. See [`Client::new`].
pub(crate) fn settings(patience: Duration) -> ConfigBuilder<AgentScope> {
    // No request lasts a day, and a longer time could overflow when it is added to the clock.
    let patience = patience.min(Duration::from_secs(24 * 3600));
    Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("trt-fetch/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(patience))
        .timeout_per_read(Some(patience))
}

/// Reads `http` and `https` URLs. Its clones share their connections.
///
/// It trusts the system's certificates, and obeys `HTTPS_PROXY` and the variables like it.
///
/// ```no_run
/// use std::{io::Read, time::Duration};
///
/// let client = trt_fetch::Client::new(Duration::from_secs(10));
/// let mut picture = Vec::new();
/// client.get("http://admin:secret@camera.local/now.jpg")?.read_to_end(&mut picture)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Client(Agent);

impl Client {
    /// A client that gives up on a server that is silent for as long as `patience`.
    pub fn new(patience: Duration) -> Self {
        Self(settings(patience).build().into())
    }

    /// Starts to read a URL. The whole response must come within ten minutes.
    ///
    /// Redirects are followed, and a status of 400 or more is an error. A `user:password@` before
    /// the host is sent as basic authentication.
    pub fn get(&self, url: &str) -> Result<Response> {
        self.get_within(url, TIME_LIMIT)
    }

    /// Posts JSON, with a login as for [`Self::get`]. Any status but 200 to 299 is an error. So is a
    /// redirect, since to follow one may drop the body.
    pub fn post_json(&self, address: &str, json: &str) -> Result<()> {
        let request =
            Self::request(address, |url| self.0.post(url)).content_type("application/json");
        let request = request.config().timeout_global(Some(POSTING_LIMIT)).max_redirects(0);
        let sent = request.http_status_as_error(false).build().send(json);
        match sent.map_err(|error| match error {
            // Its message would quote the path, which may be a secret.
            ureq::Error::BadUri(_) => Error::download(address, "it is not a URL"),
            other => Error::download(address, other),
        })? {
            response if response.status().is_success() => Ok(()),
            response => Err(Error::download(address, format_args!("HTTP {}", response.status()))),
        }
    }

    /// The request that `start` makes for an address, with its login as basic authentication.
    fn request<B>(
        address: &str,
        start: impl FnOnce(String) -> RequestBuilder<B>,
    ) -> RequestBuilder<B> {
        let (bare, login) = url::split_login(address).unzip();
        let request = start(url::escape(bare.as_deref().unwrap_or(address)));
        match login {
            Some(login) => {
                request.header("authorization", format!("Basic {}", STANDARD.encode(login)))
            }
            None => request,
        }
    }

    pub(crate) fn get_within(&self, address: &str, limit: Duration) -> Result<Response> {
        let request = Self::request(address, |url| self.0.get(url));
        let request = request.config().timeout_global(Some(limit)).build();
        let response = request.call().map_err(|error| Error::download(address, error))?;
        let body = response.into_body();
        Ok(Response {
            content_length: body.content_length(),
            mime_type: body.mime_type().map(String::from),
            body: body.into_reader(),
        })
    }
}

/// What a server sends for a URL. [`Read`] gives the body as it arrives.
pub struct Response {
    /// The length of the body, if the server gives it. A live stream has none.
    pub content_length: Option<u64>,
    /// The type of the body, such as `image/jpeg`, if the server gives it.
    pub mime_type: Option<String>,
    body: BodyReader<'static>,
}

impl Read for Response {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.body.read(buffer)
    }
}

impl fmt::Debug for Response {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Response").field("mime_type", &self.mime_type).finish_non_exhaustive()
    }
}

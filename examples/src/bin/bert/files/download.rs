//! The Hub's HTTP interface: looking a file up, and a download that resumes and is checked.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, Read, Seek},
    path::Path,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::{
    Agent, RequestBuilder,
    config::RedirectAuthHeaders,
    tls::{RootCerts, TlsConfig},
    typestate::WithoutBody,
};

use super::hub::{is_on, variable};
use crate::failure::{Failure, Result};

pub struct Client {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

pub enum Found {
    File(Remote),
    /// The commit is there, and lacks the file for good.
    NoSuchFile,
    /// Any other 404, such as a mirror's that lags.
    Nothing,
}

/// What the Hub says of a file.
pub struct Remote {
    pub commit: String,
    /// Its SHA-256 if it is large, and else Git's hash of it.
    pub hash: String,
    size: Option<u64>,
}

/// Hashes become file names, so they must be nothing else.
pub fn is_hash(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn timeout(name: &str) -> Option<Duration> {
    let seconds = variable(name).and_then(|seconds| seconds.parse().ok()).unwrap_or(10);
    Some(Duration::from_secs(u64::clamp(seconds, 1, 3600)))
}

impl Client {
    pub fn new(token: Option<String>) -> Self {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .http_status_as_error(false)
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .timeout_connect(timeout("HF_HUB_DOWNLOAD_TIMEOUT"))
            .timeout_per_read(timeout("HF_HUB_DOWNLOAD_TIMEOUT"));
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').into(),
            token,
        }
    }

    fn signed(&self, request: RequestBuilder<WithoutBody>) -> RequestBuilder<WithoutBody> {
        match &self.token {
            Some(token) => request.header("Authorization", format!("Bearer {}", token.trim())),
            None => request,
        }
    }

    fn failure(&self, reason: impl Display) -> Failure {
        // An endpoint may have a password before its host.
        let host = self.endpoint.rsplit('@').next().unwrap_or_default();
        Failure::new(
            format_args!("cannot download from {host}: {reason}"),
            "check the network and try again, or pass a folder as --model",
        )
    }

    pub fn look_up(&self, path: &str) -> Result<Found> {
        let mut url = format!("{}{path}", self.endpoint);
        let origin = self.endpoint.split('/').take(3).collect::<Vec<_>>().join("/");
        for _ in 0..5 {
            let request = self.signed(self.agent.head(&url)).config();
            let request =
                request.max_redirects(0).timeout_global(timeout("HF_HUB_ETAG_TIMEOUT")).build();
            let response = request.call().map_err(|error| self.failure(error))?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            let hash = |name| {
                Some(header(name)?.trim_start_matches("W/").trim_matches('"').to_owned())
                    .filter(|text| is_hash(text))
            };
            let size = |name| header(name)?.parse().ok();
            match (response.status().as_u16(), header("location")) {
                (404, _) if header("x-error-code") == Some("EntryNotFound") => {
                    return Ok(Found::NoSuchFile);
                }
                (404, _) => return Ok(Found::Nothing),
                (status @ (401 | 403), _) => {
                    return Err(Failure::new(
                        format_args!(
                            "the Hub has no such model, or does not give it out (HTTP {status})"
                        ),
                        "check the name; a private or gated model needs HF_TOKEN",
                    ));
                }
                // A new name. A redirect to another host is to the file's storage, and says all.
                (300..=399, Some(location)) if location.starts_with('/') => {
                    url = format!("{origin}{location}")
                }
                (200..=399, location) => {
                    let size = size("x-linked-size")
                        .or(size("content-length").filter(|_| location.is_none()));
                    let found = hash("x-repo-commit").zip(hash("x-linked-etag").or(hash("etag")));
                    let (commit, hash) =
                        found.ok_or_else(|| self.failure("it does not answer as the Hub does"))?;
                    return Ok(Found::File(Remote { commit, hash, size }));
                }
                _ => return Err(self.failure(response.status())),
            }
        }
        Err(self.failure("it redirects without end"))
    }

    /// Makes `blob` the whole file. What a failed download got is kept for the next.
    pub fn download(&self, path: &str, remote: &Remote, blob: &Path, name: &str) -> Result<()> {
        let partial = blob.with_extension("part");
        let written = Failure::io("write", &partial);
        if blob.exists() {
            return Ok(());
        }
        let mut file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(&partial)
            .map_err(&written)?;
        file.lock().map_err(&written)?;
        if blob.exists() {
            return Ok(());
        }
        if remote.size.is_some_and(|size| size > 10 << 20) {
            tracing::info!("downloading {name} ({} MB)", remote.size.unwrap_or(0) / 1_000_000);
        }
        let mut tries = (0..3).map(|_| self.fetch_rest(path, remote, &mut file, &partial));
        let first = tries.next().expect("there are three");
        first.or_else(|failure| tries.find(Result::is_ok).unwrap_or(Err(failure)))?;

        let mut sha256 = Sha256::new();
        let size =
            file.rewind().and_then(|()| io::copy(&mut file, &mut sha256)).map_err(&written)?;
        if remote.size.is_some_and(|expected| expected != size)
            || remote.hash.len() == 64 && format!("{:x}", sha256.finalize()) != remote.hash
        {
            file.set_len(0).map_err(&written)?;
            return Err(self.failure(format_args!("{name} arrived damaged")));
        }
        file.sync_all().and_then(|()| fs::rename(&partial, blob)).map_err(written)
    }

    fn fetch_rest(
        &self,
        path: &str,
        remote: &Remote,
        file: &mut File,
        partial: &Path,
    ) -> Result<()> {
        let written = Failure::io("write", partial);
        let mut have = file.metadata().map_err(&written)?.len();
        if remote.size.is_some_and(|size| have >= size) {
            return Ok(());
        }
        let mut request = self.signed(self.agent.get(format!("{}{path}", self.endpoint)));
        if have > 0 && remote.size.is_some() {
            request = request.header("Range", format!("bytes={have}-"));
        }
        let response = request.call().map_err(|error| self.failure(error))?;
        match response.status().as_u16() {
            206 => {}
            200 => have = file.set_len(0).map(|()| 0).map_err(&written)?,
            _ => return Err(self.failure(response.status())),
        }
        let bar = match remote.size {
            Some(size) if !is_on("HF_HUB_DISABLE_PROGRESS_BARS") => ProgressBar::new(size),
            _ => ProgressBar::hidden(),
        };
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
        let bar = bar.with_style(style.expect("the template is valid")).with_position(have);
        let (mut body, mut block) =
            (bar.wrap_read(response.into_body().into_reader()), vec![0; 1 << 16]);
        loop {
            match body.read(&mut block).map_err(|error| self.failure(error))? {
                0 => return Ok(()),
                count => io::Write::write_all(file, &block[..count]).map_err(&written)?,
            }
        }
    }
}

//! The flags of `serve`.

use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use trt_serve::{
    Settings,
    text::{Limits, TextServer},
};

use super::{ModelArgs, between};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  bert serve --port 8080
  curl -d '{\"question\": \"Who?\", \"context\": \"Zoë did it.\"}' http://127.0.0.1:8080/answer
  bert serve --port 8081 --model sentence-transformers/all-MiniLM-L6-v2
  curl -d '{\"inputs\": [\"A cat.\", \"A dog.\"]}' http://127.0.0.1:8081/embed")]
pub struct Serve {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1")]
    host: IpAddr,

    /// The port; 0 takes a free one
    #[arg(long, default_value_t = 8080)]
    port: u16,

    /// What clients must send as a Bearer token. Prefer the variable TRT_API_KEY, which `ps` does
    /// not show
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,

    /// Cut a text that is too long, unless its request has "truncate": false
    #[arg(long)]
    auto_truncate: bool,

    /// How many requests may wait or run at once; more get 429 or 503. A large one counts as several
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = between(1, 1 << 16))]
    queue: usize,

    /// The most texts in one request
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = between(1, 1 << 20))]
    max_texts: usize,

    /// The largest request; a larger one gets 413
    #[arg(long, value_name = "BYTES", default_value_t = 2 << 20, value_parser = between(1, 1 << 30))]
    max_bytes: usize,

    /// How many bytes all requests and unread replies may have; a request beyond that gets 503
    #[arg(long, value_name = "BYTES", default_value_t = 128 << 20, value_parser = between(1, u32::MAX))]
    max_bytes_in_flight: usize,

    /// How long a request may wait and run; it then gets 503
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = between(1, 86_400))]
    timeout: usize,

    #[command(flatten)]
    pub model: ModelArgs,
}

impl Serve {
    pub fn server(&self) -> TextServer {
        TextServer {
            address: SocketAddr::new(self.host, self.port),
            settings: Settings {
                key: self.api_key.clone(),
                connections: Settings::connections_for(self.queue),
                body_bytes: self.max_bytes,
                bytes_in_flight: self.max_bytes_in_flight,
                timeout: Duration::from_secs(self.timeout as u64),
            },
            limits: Limits {
                queue: self.queue,
                texts: self.max_texts,
                auto_truncate: self.auto_truncate,
            },
        }
    }
}

//! The reply to each path.

use serde_json::json;

use super::{Board, metrics};

/// The paths of the page's own files. They hold nothing of the job, so a server may give them to anyone.
pub const PAGE_FILES: [&str; 3] = ["/", "/page.js", "/page.css"];

const JSON: &str = "application/json";

/// What to send for a request.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The value of the `Content-Type` header.
    pub content_type: &'static str,
    /// The body.
    pub body: Vec<u8>,
}

fn reply(content_type: &'static str, body: impl Into<Vec<u8>>) -> Reply {
    Reply { status: 200, content_type, body: body.into() }
}

fn refusal(status: u16, why: &str) -> Reply {
    Reply { status, ..reply(JSON, json!({ "error": why }).to_string()) }
}

impl Board {
    /// Answers a `GET`, or with a body a `POST`. It may wait a second for a frame.
    ///
    /// | Request | Reply |
    /// | --- | --- |
    /// | `GET /` and the other [`PAGE_FILES`] | The page |
    /// | `GET /status` | The sources, their counts and the last events, as JSON |
    /// | `GET /picture/INDEX` | A source's next frame with its results, or 204 if none comes |
    /// | `GET /metrics` | Metrics for Prometheus |
    /// | `POST /rules` | Adds a line or a zone to the job's file of rules, or removes one |
    pub fn answer(&self, path: &str, body: Option<&[u8]>) -> Reply {
        let picture = path.strip_prefix("/picture/").and_then(|index| index.parse().ok());
        match (path, body, picture) {
            ("/", None, _) => reply("text/html; charset=utf-8", include_str!("page.html")),
            ("/page.js", None, _) => {
                reply("text/javascript; charset=utf-8", include_str!("page.js"))
            }
            ("/page.css", None, _) => reply("text/css; charset=utf-8", include_str!("page.css")),
            ("/status", None, _) => reply(JSON, trt_io::json::to_string(&self.status())),
            ("/metrics", None, _) => {
                reply("text/plain; version=0.0.4; charset=utf-8", metrics::text(&self.status()))
            }
            (_, None, Some(index)) => {
                let jpeg = self.picture(index).unwrap_or_default();
                Reply {
                    status: if jpeg.is_empty() { 204 } else { 200 },
                    ..reply("image/jpeg", jpeg)
                }
            }
            ("/rules", Some(body), _) => {
                self.change(body).map_or_else(|why| refusal(400, &why), |()| reply(JSON, "{}"))
            }
            _ => refusal(404, "the page is at /, and the metrics at /metrics"),
        }
    }

    fn change(&self, body: &[u8]) -> Result<(), String> {
        let counting = self.state().counting.clone();
        let (file, _) = counting.ok_or("this run has no file of lines and zones")?;
        file.change(&serde_json::from_slice(body).map_err(|error| error.to_string())?)
    }
}

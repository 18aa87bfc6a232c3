//! `--preview`, which serves a job's live page.

use std::{env, net::SocketAddr};

use trt_console::{Failure, Result};
use trt_serve::{Error, Page, Serving, Site};
use yolo_infer::live::{Board, PAGE_FILES, Reply};

/// The token is not a flag, since `ps` would show that to every user.
const TOKEN: &str = "YOLO_INFER_TOKEN";

pub fn serve(address: SocketAddr, board: Board) -> Result<Serving> {
    let token =
        env::var_os(TOKEN).filter(|it| !it.is_empty()).map(|it| it.to_string_lossy().trim().into());
    let serving = Site { address, token, open_paths: &PAGE_FILES }.start(move |path, body| {
        let Reply { status, content_type, body, .. } = board.answer(path, body);
        Page { status, content_type, body }
    });
    let serving = serving.map_err(|error| match error {
        Error::NeedsToken { letters, .. } => Failure::usage(
            format!(
                "the page at {address} needs a token of {letters} or more letters, digits and signs"
            ),
            format!(
                "set one, as in `export {TOKEN}=$(openssl rand -hex 16)`; only loopback needs none"
            ),
        ),
        Error::Listen { error, .. } => Failure::new(
            format!("cannot listen on {address}: {error}"),
            "give --preview another port",
        ),
        other => other.into(),
    })?;
    tracing::info!("The live page is at http://{}/", serving.address);
    Ok(serving)
}

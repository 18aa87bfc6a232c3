//! `trt serve`.

mod backend;
mod runner;
mod shapes;

use std::{net::IpAddr, path::PathBuf, process::ExitCode, time::Duration};

use trt::{Backend, SessionOptions};
use trt_console::{Failure, Kind, PlanArgs, PluginArgs, Result};
use trt_serve::{
    Settings,
    tensors::{self, Control, Options},
};

use self::backend::Sessions;
use crate::{
    common::{load_options, plugins},
    syntax,
};

/// The arguments of `serve`. A setting that Triton has too is spelled as it is there.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The folder of models, each as NAME/1/model.onnx or NAME/1/model.plan
    #[arg(long, alias = "model-store", value_name = "DIR")]
    model_repository: PathBuf,

    /// A GPU's index, or cpu [default: GPU 0, or the CPU if there is none]
    #[arg(long, value_name = "DEVICE", value_parser = syntax::backend)]
    device: Option<Backend>,

    /// When models are loaded [default: all at the start, and then as clients ask]
    #[arg(long, value_name = "MODE")]
    model_control_mode: Option<Mode>,

    /// A model that the explicit mode loads at the start, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    load_model: Vec<String>,

    /// How often the poll mode looks for changes
    #[arg(long, value_name = "SECONDS", default_value = "15", value_parser = syntax::period)]
    repository_poll_secs: Duration,

    /// Be ready only if every model loaded
    #[arg(long, value_name = "BOOL", default_value_t = false, default_missing_value = "true")]
    #[arg(num_args = 0..=1, action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    strict_readiness: bool,

    /// Triton's flags that change nothing here, so that its usual command lines work
    #[arg(long = "strict-model-config", hide = true, num_args = 0..=1, require_equals = true)]
    #[arg(aliases = ["disable-auto-complete-config", "log-verbose", "log-info", "exit-on-error"])]
    _unused: Vec<String>,

    #[command(flatten)]
    plan: PlanArgs,

    #[command(flatten)]
    plugins: PluginArgs,

    #[command(flatten)]
    network: NetworkArgs,
}

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
enum Mode {
    /// All at the start, and never again
    None,
    /// Whenever the repository changes
    Poll,
    /// Those of --load-model at the start, and then as clients ask
    Explicit,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Network")]
struct NetworkArgs {
    /// The address for HTTP and the metrics; 0.0.0.0 lets other machines in
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    http_address: IpAddr,

    /// The port for HTTP; 0 takes any free one
    #[arg(long, value_name = "PORT", default_value_t = 8000)]
    http_port: u16,

    /// The address for gRPC
    #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
    grpc_address: IpAddr,

    /// The port for gRPC
    #[arg(long, value_name = "PORT", default_value_t = 8001)]
    grpc_port: u16,

    /// A port that has only /metrics, which the port for HTTP has too
    #[arg(long, value_name = "PORT")]
    metrics_port: Option<u16>,

    /// What clients must send as a Bearer token. Prefer the variable TRT_API_KEY, which `ps` does
    /// not show
    #[arg(long, value_name = "KEY")]
    api_key: Option<String>,

    /// The largest request, over HTTP or gRPC; a larger one gets 413
    #[arg(long, visible_alias = "http-max-input-size", value_name = "BYTES", default_value_t = 128 << 20)]
    max_bytes: usize,

    /// How many bytes all requests and unread replies may have; a request beyond that gets 503
    #[arg(long, value_name = "BYTES", default_value_t = 1 << 30)]
    max_bytes_in_flight: usize,

    /// How many requests may wait for a model, unless its config.pbtxt says; more get 503
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = clap::value_parser!(u32).range(1..))]
    queue: u32,

    /// How long a request may wait and run; it then gets 503
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = syntax::period)]
    timeout: Duration,
}

impl Args {
    fn control(&self) -> Result<Control> {
        Ok(match self.model_control_mode {
            Some(Mode::Explicit) if self.load_model == ["*"] => Control::Open,
            Some(Mode::Explicit) => Control::Explicit(self.load_model.clone()),
            _ if !self.load_model.is_empty() => {
                let help = "add --model-control-mode explicit";
                return Err(Failure::usage("--load-model is only for the explicit mode", help));
            }
            Some(Mode::Poll) => Control::Poll(self.repository_poll_secs),
            Some(Mode::None) => Control::Fixed,
            None => Control::Open,
        })
    }
}

pub fn run(args: &Args) -> ExitCode {
    serve(args).map_or_else(|failure| classify(failure).report(), |()| ExitCode::SUCCESS)
}

fn classify(failure: Failure) -> Failure {
    match failure.downcast_ref() {
        // The library's remedy names a field, and the command has several flags for it.
        Some(trt_serve::Error::Listen { address, error }) => Failure::new(
            format_args!("cannot listen on {address}: {error}"),
            "choose another with --http-port, --grpc-port, --http-address or --grpc-address",
        ),
        Some(trt_serve::Error::Repository { .. } | trt_serve::Error::BadKey) => {
            failure.with_kind(Kind::Usage)
        }
        _ => crate::classify(failure),
    }
}

fn serve(args: &Args) -> Result<()> {
    let network = &args.network;
    let queue_limit = network.queue as usize;
    let settings = Settings {
        key: network.api_key.clone(),
        connections: Settings::connections_for(queue_limit),
        body_bytes: network.max_bytes,
        bytes_in_flight: network.max_bytes_in_flight,
        timeout: network.timeout,
    };
    let options = Options {
        repository: args.model_repository.clone(),
        control: args.control()?,
        strict_readiness: args.strict_readiness,
        http: (network.http_address, network.http_port).into(),
        grpc: (network.grpc_address, network.grpc_port).into(),
        metrics: network.metrics_port.map(|port| (network.http_address, port).into()),
    };
    let device = args.device.unwrap_or_default();
    let sessions = SessionOptions::new().backend(device).load_options(load_options(&args.plan));
    sessions.check_backend()?;
    plugins(&args.plugins).load()?;
    tensors::serve(settings, options, |alarm| Sessions {
        options: sessions,
        device,
        queue_limit,
        alarm,
    })
}

//! The commands' messages, on standard error.

use std::{fmt, io};

use tracing::{Event, Level, Subscriber, level_filters::LevelFilter};
use tracing_subscriber::{
    filter::Targets,
    fmt::{FmtContext, FormatEvent, FormatFields, format::Writer},
    prelude::*,
    registry::LookupSpan,
};

/// The flag that shows TensorRT's log.
#[derive(Debug, clap::Args)]
pub struct LogArgs {
    /// Show TensorRT's own log; twice for all of it
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
}

impl LogArgs {
    /// Starts printing what `tracing` receives.
    pub fn install(&self) {
        // What matters in TensorRT's log is repeated, with its cause, in the error.
        let (ours, tensorrt) = match self.verbose {
            0 => (LevelFilter::INFO, LevelFilter::OFF),
            1 => (LevelFilter::DEBUG, LevelFilter::DEBUG),
            _ => (LevelFilter::TRACE, LevelFilter::TRACE),
        };
        let printer = tracing_subscriber::fmt::layer()
            .with_writer(io::stderr)
            .log_internal_errors(false)
            .event_format(Plain);
        let filter = Targets::new().with_default(ours).with_target("tensorrt", tensorrt);
        tracing_subscriber::registry().with(printer).with(filter).init();
    }
}

/// `error: ...`, `warning: ...`, or the message alone.
struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<S, N>,
        mut out: Writer,
        event: &Event,
    ) -> fmt::Result {
        if event.metadata().target() == "tensorrt" {
            out.write_str("[TensorRT] ")?;
        }
        match *event.metadata().level() {
            Level::ERROR => out.write_str("error: ")?,
            Level::WARN => out.write_str("warning: ")?,
            _ => {}
        }
        context.format_fields(out.by_ref(), event)?;
        writeln!(out)
    }
}

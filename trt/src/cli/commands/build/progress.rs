//! A build's progress bar.

use std::{
    io::{self, IsTerminal},
    ops::ControlFlow,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use trt::{Builder, Progress};

/// It is on the screen only within an outermost phase, so that messages do not run into it.
#[derive(Default)]
pub struct Bar(Mutex<Option<ProgressBar>>);

impl Bar {
    /// Shows the builder's progress, if standard error is a terminal.
    pub fn attach(builder: Builder) -> Builder {
        if !io::stderr().is_terminal() {
            return builder;
        }
        let bar = Self::default();
        builder.progress(move |progress| {
            bar.show(progress);
            ControlFlow::Continue(())
        })
    }

    fn show(&self, progress: &Progress) {
        let mut shown = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if progress.depth == 0 && progress.step >= progress.steps {
            *shown = None;
            return;
        }
        let bar = shown.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {wide_msg}");
            let style = style.expect("the template is valid").progress_chars("=> ");
            let bar = ProgressBar::new(1).with_style(style).with_finish(ProgressFinish::AndClear);
            bar.enable_steady_tick(Duration::from_millis(200));
            bar
        });
        if progress.depth == 0 {
            bar.set_length(progress.steps as u64);
            bar.set_position(progress.step as u64);
        }
        let phase = progress.phase.replace(char::is_control, " ");
        bar.set_message(format!("{phase} {}/{}", progress.step, progress.steps));
    }
}

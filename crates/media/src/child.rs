//! Child processes that cannot outlive this one, even if it is killed.

use std::{
    io,
    os::{fd::OwnedFd, unix::process::CommandExt},
    process::{ChildStdin, Command},
};

use rustix::{
    io::{Errno, FdFlags, fcntl_setfd},
    process::{Signal, getpid, getppid, set_parent_process_death_signal},
};

/// Has the kernel kill the child when the *thread* that spawns it ends, however that happens.
///
/// The child keeps the descriptor `inherited` open, under the same number.
///
/// ```
/// let mut command = std::process::Command::new("true");
/// assert!(trt_media::child::bind(&mut command, None).status()?.success());
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn bind(command: &mut Command, inherited: Option<OwnedFd>) -> &mut Command {
    let parent = getpid();
    let prepare = move || -> io::Result<()> {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // If the parent died before that call, no signal will come.
        if getppid() != Some(parent) {
            return Err(Errno::SRCH.into());
        }
        Ok(inherited.iter().try_for_each(|file| fcntl_setfd(file, FdFlags::empty()))?)
    };
    // SAFETY: code between fork and exec must be async-signal-safe. `prepare` makes only the system
    // calls prctl, getppid and fcntl, and builds its errors from numbers, so it takes no lock and
    // allocates nothing.
    unsafe { command.pre_exec(prepare) }
}

/// Lets a child's input hold a megabyte, if the system allows. Through the usual 64 KiB, the child
/// would have to wait for its parent fifty times in each frame of 1080p.
///
/// All of a user's pipes share 64 MiB, so this is for only a few at a time.
pub(crate) fn widen(input: &ChildStdin) {
    _ = rustix::pipe::fcntl_setpipe_size(input, 1 << 20);
}

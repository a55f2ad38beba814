//! Runs the command with this process's terminal and signals.

use std::{io, process::ExitCode};

use anyhow::Result;
use tokio::process::Command;

use crate::terminal;

/// What a shell exits with for a command that is missing, and for one that cannot be run.
const NOT_FOUND: u8 = 127;
const NOT_RUNNABLE: u8 = 126;

/// Gives the command's exit status.
pub async fn run(mut command: Command) -> Result<ExitCode> {
    let signals = platform::Signals::catch()?;
    match command.spawn() {
        Ok(child) => Ok(signals.pass_to(child).await?),
        Err(error) => {
            terminal::stderr(format!("error: cannot run {}: {error}", command.as_std().get_program().display()));
            Ok(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_RUNNABLE }.into())
        }
    }
}

#[cfg(unix)]
mod platform {
    use std::{fs::File, io, os::unix::process::ExitStatusExt, process::ExitCode};

    use futures_util::{StreamExt, stream};
    use rustix::process::{Pid, Signal, getpgrp, kill_process};
    use tokio::{
        process::Child,
        signal::unix::{SignalKind, signal},
    };

    const PASSED_ON: [Signal; 6] = [Signal::INT, Signal::QUIT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];
    /// A shell adds this to the number of the signal that ended a command.
    const SIGNALLED: i32 = 128;

    pub struct Signals(stream::SelectAll<stream::BoxStream<'static, Signal>>);

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            let mut all = stream::SelectAll::new();
            for kind in PASSED_ON {
                let mut caught = signal(SignalKind::from_raw(kind.as_raw()))?;
                all.push(stream::poll_fn(move |context| caught.poll_recv(context)).map(move |()| kind).boxed());
            }
            Ok(Self(all))
        }

        pub async fn pass_to(mut self, mut child: Child) -> io::Result<ExitCode> {
            let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
            loop {
                tokio::select! {
                    status = child.wait() => {
                        let status = status?;
                        let code = status.code().or(status.signal().map(|signal| SIGNALLED + signal));
                        return Ok(code.map_or(ExitCode::FAILURE, |code| (code as u8).into()));
                    }
                    Some(signal) = self.0.next() => {
                        if let Some(pid) = pid && !came_from_terminal(signal) {
                            // It may just have ended.
                            let _ = kill_process(pid, signal);
                        }
                    }
                }
            }
        }
    }

    /// A terminal sends Ctrl-C to the command too, and many agents quit at a second one.
    fn came_from_terminal(signal: Signal) -> bool {
        let is_foreground = |terminal| rustix::termios::tcgetpgrp(terminal).is_ok_and(|group| group == getpgrp());
        [Signal::INT, Signal::QUIT].contains(&signal) && File::open("/dev/tty").is_ok_and(is_foreground)
    }
}

#[cfg(not(unix))]
mod platform {
    use std::{io, process::ExitCode};

    use tokio::process::Child;

    pub struct Signals;

    impl Signals {
        pub fn catch() -> io::Result<Self> {
            Ok(Self)
        }

        /// The console sends Ctrl-C to the command too, so it is only kept from ending the proxy.
        pub async fn pass_to(self, mut child: Child) -> io::Result<ExitCode> {
            loop {
                tokio::select! {
                    status = child.wait() => {
                        let code = status?.code().and_then(|code| u8::try_from(code).ok());
                        return Ok(code.map_or(ExitCode::FAILURE, ExitCode::from));
                    }
                    _ = tokio::signal::ctrl_c() => {}
                }
            }
        }
    }
}

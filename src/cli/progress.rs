//! Shows a wait on standard error: redrawn in place on a terminal, else a line per change.

use std::{io, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{
    escape,
    output::{self, Colour},
    wait::{Awaited, Standing},
};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const FRAME: Duration = Duration::from_millis(100);

pub enum Board {
    Live {
        screen: MultiProgress,
        rows: Vec<(ProgressBar, Standing)>,
        frames: tokio::time::Interval,
        frame: usize,
    },
    Plain {
        shown: Vec<String>,
    },
}

impl Board {
    pub fn new(services: usize) -> Self {
        let screen = MultiProgress::new();
        match ProgressStyle::with_template("{prefix} {wide_msg}") {
            Ok(style) if output::is_live(&io::stderr()) && !screen.is_hidden() => {
                let bar = || screen.add(ProgressBar::no_length().with_style(style.clone()));
                let rows = (0..services).map(|_| (bar(), Standing::Waiting)).collect();
                Self::Live { screen, rows, frames: tokio::time::interval(FRAME), frame: 0 }
            }
            _ => Self::Plain { shown: vec![String::new(); services] },
        }
    }

    pub fn show(&mut self, awaited: &[Awaited]) {
        match self {
            Self::Live { rows, frame, .. } => {
                for (((bar, standing), line), service) in
                    rows.iter_mut().zip(lines(awaited)).zip(awaited)
                {
                    *standing = service.standing();
                    bar.set_prefix(mark(*standing, *frame));
                    bar.set_message(line);
                }
            }
            Self::Plain { shown } => {
                news(shown, awaited).iter().for_each(|line| output::note(line))
            }
        }
    }

    pub fn note(&self, text: &str) {
        match self {
            Self::Live { screen, .. } => screen.suspend(|| output::note(text)),
            Self::Plain { .. } => output::note(text),
        }
    }

    /// Draws the spinners' next frame when it is due. Safe to cancel.
    pub async fn animate(&mut self) {
        let Self::Live { rows, frames, frame, .. } = self else {
            return std::future::pending().await;
        };
        frames.tick().await;
        *frame += 1;
        rows.iter().for_each(|(bar, standing)| bar.set_prefix(mark(*standing, *frame)));
    }
}

/// The last state stays on the screen as ordinary lines, however many there are.
impl Drop for Board {
    fn drop(&mut self) {
        let Self::Live { rows, .. } = self else { return };
        rows.iter().for_each(|(bar, _)| bar.finish_and_clear());
        for (bar, standing) in rows.iter().filter(|(bar, _)| !bar.message().is_empty()) {
            let mark =
                if *standing == Standing::Waiting { "·".into() } else { mark(*standing, 0) };
            output::say(&format!("{mark} "), &bar.message());
        }
    }
}

fn mark(standing: Standing, frame: usize) -> String {
    let (colour, mark) = match standing {
        Standing::Waiting => (Colour::Cyan, SPINNER[frame % SPINNER.len()]),
        Standing::Settled => (Colour::Green, "✓"),
        Standing::Failed => (Colour::Red, "✗"),
    };
    colour.on(&io::stderr(), mark)
}

fn lines(awaited: &[Awaited]) -> impl Iterator<Item = String> {
    let width = awaited.iter().map(|service| service.name.len()).max().unwrap_or(0);
    awaited.iter().map(move |s| escape::line(&format!("{:width$}  {}", s.name, s.status())))
}

/// The lines that differ from those last `shown`, which they replace.
fn news(shown: &mut [String], awaited: &[Awaited]) -> Vec<String> {
    let changed = shown.iter_mut().zip(lines(awaited)).filter(|(shown, line)| *shown != line);
    changed
        .map(|(shown, line)| {
            shown.clone_from(&line);
            line
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use muster_api::view::Verdict;

    use super::*;
    use crate::cli::samples::{progress, service};

    #[test]
    fn plain_progress_repeats_nothing() {
        let state = |ready, reason| {
            [("web", ready, reason), ("database", 0, None)].map(|(name, ready, reason)| Awaited {
                name: name.into(),
                removing: false,
                progress: progress(service(name, ready, 2), Verdict::Converging, reason),
            })
        };
        let mut shown = vec![String::new(); 2];
        assert_eq!(
            news(&mut shown, &state(0, None)),
            ["web       0/2 ready", "database  0/2 ready"]
        );
        assert!(news(&mut shown, &state(0, None)).is_empty());
        assert_eq!(news(&mut shown, &state(1, Some("a\nb"))), ["web       1/2 ready: a b"]);
    }
}

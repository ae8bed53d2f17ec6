//! Shows a wait on standard error: redrawn in place on a terminal, else a line per change.

use std::{io, time::Duration};

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::{
    escape,
    output::{self, Colour},
    wait::{Awaited, Standing},
};

const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];
const FRAME: Duration = Duration::from_millis(100);

/// A task passes through several states in a blink. Plain lines tell of those that last.
const REASONS_PERIOD: Duration = Duration::from_secs(1);

pub struct Board {
    form: Form,
    ticks: Interval,
}

enum Form {
    Live { screen: MultiProgress, bars: Vec<ProgressBar>, frame: usize },
    Plain(Vec<Told>),
}

/// What plain lines last said of a service.
#[derive(Clone, Default)]
struct Told {
    counts: String,
    line: String,
}

impl Board {
    pub fn new(services: usize) -> Self {
        let screen = MultiProgress::new();
        let (form, period) = match ProgressStyle::with_template("{prefix} {wide_msg}") {
            Ok(style) if output::is_live(&io::stderr()) && !screen.is_hidden() => {
                let bar = |_| screen.add(ProgressBar::no_length().with_style(style.clone()));
                (Form::Live { bars: (0..services).map(bar).collect(), screen, frame: 0 }, FRAME)
            }
            _ => (Form::Plain(vec![Told::default(); services]), REASONS_PERIOD),
        };
        let mut ticks = tokio::time::interval_at(Instant::now() + period, period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self { form, ticks }
    }

    pub fn show(&mut self, awaited: &[Awaited]) {
        self.draw(awaited, false);
    }

    /// Shows the next frame, or the reasons, when that is due. Safe to cancel.
    pub async fn refresh(&mut self, awaited: &[Awaited]) {
        self.ticks.tick().await;
        self.draw(awaited, true);
    }

    pub fn note(&self, text: &str) {
        match &self.form {
            Form::Live { screen, .. } => screen.suspend(|| output::note(text)),
            Form::Plain(_) => output::note(text),
        }
    }

    /// Leaves the last state on the screen as ordinary lines, however many there are.
    pub fn close(self, awaited: &[Awaited]) {
        let Form::Live { bars, .. } = self.form else { return };
        bars.iter().for_each(ProgressBar::finish_and_clear);
        let width = name_width(awaited);
        for service in awaited {
            let heading = format!("{} ", mark(service.standing(), "·"));
            output::say(&heading, &line(service, width, &service.counts()));
        }
    }

    fn draw(&mut self, awaited: &[Awaited], ticked: bool) {
        match &mut self.form {
            Form::Live { bars, frame, .. } => {
                *frame = (*frame + usize::from(ticked)) % SPINNER.len();
                let width = name_width(awaited);
                for (bar, service) in bars.iter().zip(awaited) {
                    bar.set_prefix(mark(service.standing(), SPINNER[*frame]));
                    bar.set_message(line(service, width, &service.status()));
                }
            }
            Form::Plain(told) => {
                news(told, awaited, ticked).iter().for_each(|line| output::note(line))
            }
        }
    }
}

fn mark(standing: Standing, waiting: &str) -> String {
    let (colour, mark) = match standing {
        Standing::Waiting => (Colour::Cyan, waiting),
        Standing::Settled => (Colour::Green, "✓"),
        Standing::Failed => (Colour::Red, "✗"),
    };
    colour.on(&io::stderr(), mark)
}

fn name_width(awaited: &[Awaited]) -> usize {
    awaited.iter().map(|service| service.name.len()).max().unwrap_or(0)
}

fn line(service: &Awaited, width: usize, text: &str) -> String {
    escape::line(&format!("{:width$}  {text}", service.name))
}

/// A line for each service whose counts have changed, or `with_reasons`, what it waits for.
fn news(told: &mut [Told], awaited: &[Awaited], with_reasons: bool) -> Vec<String> {
    let width = name_width(awaited);
    let tell = |(told, service): (&mut Told, &Awaited)| {
        let counts = service.counts();
        // The last line of all must not be one that says what it waits for.
        let with_reasons = with_reasons || service.standing() != Standing::Waiting;
        let line =
            line(service, width, &if with_reasons { service.status() } else { counts.clone() });
        let is_news = if with_reasons { line != told.line } else { counts != told.counts };
        is_news.then(|| {
            *told = Told { counts, line: line.clone() };
            line
        })
    };
    told.iter_mut().zip(awaited).filter_map(tell).collect()
}

#[cfg(test)]
mod tests {
    use muster_api::view::Verdict;

    use super::*;
    use crate::cli::samples::{progress, service};

    #[test]
    fn plain_lines_repeat_nothing_and_skip_reasons_that_do_not_last() {
        let mut told = vec![Told::default(); 2];
        for (ready, reason, ticked, expected) in [
            (0, "assigned", false, &["web       0/2 ready", "database  0/2 ready"][..]),
            (0, "pulling\n50%", false, &[]),
            (0, "pulling\n50%", true, &["web       0/2 ready: pulling 50%"]),
            (0, "pulling\n50%", true, &[]),
            (0, "starting", false, &[]),
            (1, "starting", false, &["web       1/2 ready"]),
        ] {
            let awaited = [("web", ready, Some(reason)), ("database", 0, None)];
            let awaited = awaited.map(|(name, ready, reason)| Awaited {
                name: name.into(),
                removing: false,
                progress: progress(service(name, ready, 2), Verdict::Converging, reason),
            });
            assert_eq!(news(&mut told, &awaited, ticked), expected, "{reason} {ticked}");
        }
        let web = |verdict| {
            let progress = progress(service("web", 2, 2), verdict, Some("watched"));
            [Awaited { name: "web".into(), removing: false, progress }]
        };
        assert_eq!(news(&mut told, &web(Verdict::Converging), true), ["web  2/2 ready: watched"]);
        assert_eq!(news(&mut told, &web(Verdict::Done), false), ["web  2/2 ready"]);
    }
}

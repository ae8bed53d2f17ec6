//! Waits for a change to take effect.
//!
//! Invariant: the node says when a service is done or has failed, the moment that
//! it is. The only pauses here are between attempts to reach a node that has gone,
//! and while another part of a large change has its turn.

use std::{collections::BTreeSet, fmt, ops::Range, time::Duration};

use muster_api::{
    client::{Client, ClientError, Url},
    view::{self, Action, ErrorCode, ServiceProgress, Verdict},
};
use muster_model::time::{Span, Timestamp};
use tokio::time::Instant;

use super::{
    failure::{Failure, is_absent},
    logs, output,
    progress::Board,
    table::counts,
};

/// Long enough for a node to be restarted, or upgraded.
const ABSENCE_MAX: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(100);

/// Each attempt from afar costs a handshake or a login.
const REMOTE_RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// For each part of a large change. A client may not follow all the services of one at once.
const TURN: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
pub struct Waiting {
    /// Return once the change is stored, without waiting for tasks
    #[arg(long, short)]
    pub detach: bool,
    /// Stop waiting after this long, with exit code 1; 0 waits for ever
    #[arg(long, value_name = "DURATION", default_value = "10m")]
    timeout: Span,
}

impl Waiting {
    pub fn deadline(&self) -> Deadline {
        Deadline::after(self.timeout)
    }
}

#[derive(Clone, Copy)]
pub struct Deadline {
    start: Instant,
    timeout: Span,
}

impl Deadline {
    pub fn after(timeout: Span) -> Self {
        Self { start: Instant::now(), timeout }
    }

    /// `None` if the time runs out first.
    pub async fn within<T>(self, work: impl Future<Output = T>) -> Option<T> {
        if self.timeout == Span::ZERO {
            return Some(work.await);
        }
        let left = self.timeout.duration().saturating_sub(self.start.elapsed());
        tokio::time::timeout(left, work).await.ok()
    }
}

impl fmt::Display for Deadline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timeout.fmt(f)
    }
}

/// Since when the node, or its leader, has been away.
#[derive(Default)]
pub struct Absence(Option<Instant>);

impl Absence {
    /// Returns when it is time to try again, unless `error` is not one that passes.
    pub async fn endure(
        &mut self,
        error: ClientError,
        tell: impl FnOnce(&str),
    ) -> Result<(), Failure> {
        let is_afar = matches!(error, ClientError::Unreachable { .. });
        let news = match &error {
            ClientError::Refused(refusal) if refusal.code == ErrorCode::Unavailable => {
                "The cluster does not answer; waiting for it."
            }
            gone if matches!(gone, ClientError::Lost | ClientError::Silent(_))
                || is_afar
                || is_absent(gone) =>
            {
                "The node has gone; waiting for it to come back."
            }
            _ => return Err(error.into()),
        };
        let since = self.0.get_or_insert_with(|| {
            tell(news);
            Instant::now()
        });
        if since.elapsed() > ABSENCE_MAX {
            let seconds = ABSENCE_MAX.as_secs();
            return Err(Failure::Failed(format!(
                "no answer has come back within {seconds} s: {error}"
            )));
        }
        tokio::time::sleep(if is_afar { REMOTE_RECONNECT_PAUSE } else { RECONNECT_PAUSE }).await;
        Ok(())
    }

    pub fn end(&mut self, tell: impl FnOnce(&str)) {
        if self.0.take().is_some() {
            tell("The node is back.");
        }
    }
}

/// A service that is waited for, and the node's last word on it.
pub struct Awaited {
    pub name: String,
    pub removing: bool,
    pub progress: ServiceProgress,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Waiting,
    Settled,
    Failed,
}

impl Awaited {
    pub fn standing(&self) -> Standing {
        match (self.removing, self.progress.verdict) {
            (true, Verdict::Gone) | (false, Verdict::Done) => Standing::Settled,
            (true, _) | (false, Verdict::Converging) => Standing::Waiting,
            (false, Verdict::Failed | Verdict::Gone) => Standing::Failed,
        }
    }

    pub fn counts(&self) -> String {
        match (&self.progress.service, self.progress.verdict) {
            (_, Verdict::Gone) => "removed".to_owned(),
            (None, _) if self.removing => "stopping".to_owned(),
            (None, _) => "waiting".to_owned(),
            (Some(service), Verdict::Failed) => format!("{}, failed", counts(service)),
            (Some(service), _) => counts(service),
        }
    }

    /// What is left for a person to do, now that the command is done.
    fn open_decision(&self) -> Option<String> {
        let (name, service) = (&self.name, self.progress.service.as_ref()?);
        (service.rollout == view::Rollout::AwaitingPromotion).then(|| {
            format!(
                "{name} is awaiting promotion: only its canaries run revision {}. Go on with \
                 `muster rollout promote {name}`, or go back with `muster rollout abort {name}`.",
                service.revision
            )
        })
    }

    /// Its counts, and what it waits for. The cause of a failure is told once, in the error.
    pub fn status(&self) -> String {
        match &self.progress.reason {
            Some(reason) if self.standing() == Standing::Waiting => {
                format!("{}: {reason}", self.counts())
            }
            _ => self.counts(),
        }
    }
}

/// Returns the last word on each changed service, and whether all came out as asked.
pub async fn until_settled(
    client: &Client,
    outcome: &view::Outcome,
    deadline: Deadline,
) -> (Vec<ServiceProgress>, Result<(), Failure>) {
    let services = outcome.changes.iter().filter(|change| change.kind == view::Kind::Service);
    let mut seen = BTreeSet::new();
    let mut awaited: Vec<_> = services.filter(|it| seen.insert(&it.id)).map(unheard_of).collect();
    if awaited.is_empty() {
        return (Vec::new(), Ok(()));
    }
    let mut board = Board::new(awaited.len());
    let followed = deadline.within(follow(client, outcome.at, &mut awaited, &mut board)).await;
    board.close(&awaited);
    awaited.iter().filter_map(Awaited::open_decision).for_each(|text| output::note(&text));
    let result = match followed {
        Some(Ok(())) => conclude(client, &awaited).await,
        Some(Err(failure)) => Err(failure),
        None => Err(timed_out(&awaited, deadline)),
    };
    (awaited.into_iter().map(|service| service.progress).collect(), result)
}

fn unheard_of(change: &view::Change) -> Awaited {
    let (id, verdict) = (change.id.clone(), Verdict::Converging);
    Awaited {
        name: change.name.clone(),
        removing: change.action == Action::Remove,
        progress: ServiceProgress { id, verdict, reason: None, task: None, service: None },
    }
}

fn is_over(awaited: &[Awaited]) -> bool {
    let any = |standing| awaited.iter().any(|service| service.standing() == standing);
    any(Standing::Failed) || !any(Standing::Waiting)
}

async fn follow(
    client: &Client,
    since: Timestamp,
    awaited: &mut [Awaited],
    board: &mut Board,
) -> Result<(), Failure> {
    /// Their ids have to fit in one URL.
    const AT_ONCE_MAX: usize = 2000;
    let mut absence = Absence::default();
    for start in (0..awaited.len()).step_by(AT_ONCE_MAX).cycle() {
        let part = start..awaited.len().min(start + AT_ONCE_MAX);
        while let Err(error) =
            watch(client, since, awaited, part.clone(), board, &mut absence).await
        {
            absence.endure(error, |text| board.note(text)).await.map_err(|failure| {
                Failure::Failed(format!("{failure}\nThe change is stored, and goes on."))
            })?;
        }
        if is_over(awaited) {
            break;
        }
    }
    Ok(())
}

/// Follows one connection until the wait for that `part` of the services is over, or its turn is.
async fn watch(
    client: &Client,
    since: Timestamp,
    awaited: &mut [Awaited],
    part: Range<usize>,
    board: &mut Board,
    absence: &mut Absence,
) -> Result<(), ClientError> {
    let ids: Vec<_> = awaited[part.clone()].iter().map(|it| it.progress.id.as_str()).collect();
    let filter = view::WatchFilter { services: ids.join(","), since: Some(since) };
    let mut answer = client.open(Url::of(&["watch"]).query(&filter)?).await?;
    let mut turn_ends: Option<Instant> = None;
    loop {
        let progress: view::Progress = tokio::select! {
            line = answer.line() => line?.ok_or(ClientError::Lost)?,
            () = board.refresh(awaited) => continue,
            () = tokio::time::sleep_until(turn_ends.unwrap_or_else(Instant::now)),
                if turn_ends.is_some() => return Ok(()),
        };
        absence.end(|text| board.note(text));
        // The node answers in the order asked.
        for (service, progress) in awaited[part.clone()].iter_mut().zip(progress.services) {
            service.progress = progress;
        }
        board.show(awaited);
        if is_over(&awaited[part.clone()]) {
            return Ok(());
        }
        if part.len() < awaited.len() {
            turn_ends.get_or_insert_with(|| Instant::now() + TURN);
        }
    }
}

async fn conclude(client: &Client, awaited: &[Awaited]) -> Result<(), Failure> {
    let mut causes = Vec::new();
    for Awaited { name, progress, .. } in
        awaited.iter().filter(|s| s.standing() == Standing::Failed)
    {
        if progress.verdict == Verdict::Gone {
            causes.push(format!("{name} was removed meanwhile"));
            continue;
        }
        let reason = progress.reason.as_ref().map_or(String::new(), |reason| format!(": {reason}"));
        let output = match &progress.task {
            Some(task) => logs::last_lines(client, task).await,
            None => String::new(),
        };
        causes.push(format!("{name} failed{reason}\n{output}`muster why {name}` has more."));
    }
    if causes.is_empty() { Ok(()) } else { Err(Failure::Failed(causes.join("\n\n"))) }
}

fn timed_out(awaited: &[Awaited], deadline: Deadline) -> Failure {
    let waiting = awaited.iter().filter(|service| service.standing() == Standing::Waiting);
    let lines: String = waiting.map(|s| format!("  {}  {}\n", s.name, s.status())).collect();
    Failure::Failed(format!(
        "timed out after {deadline}, waiting for:\n{lines}\
         The change is stored and goes on. `muster why SERVICE` has more."
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::samples::{progress, service};

    fn awaited(removing: bool, verdict: Verdict) -> Awaited {
        let progress = progress(service("web", 1, 3), verdict, Some("pulling nginx:1"));
        Awaited { name: "web".into(), removing, progress }
    }

    #[test]
    fn a_wait_ends_at_the_first_failure_or_when_all_is_as_asked() {
        use Verdict::*;
        for (services, over) in [
            ([(false, Done), (false, Converging)], false),
            ([(false, Failed), (false, Converging)], true),
            ([(false, Done), (true, Converging)], false),
            ([(false, Done), (true, Gone)], true),
        ] {
            let all = services.map(|(removing, verdict)| awaited(removing, verdict));
            assert_eq!(is_over(&all), over, "{services:?}");
        }
        assert_eq!(awaited(false, Gone).standing(), Standing::Failed);
    }

    #[test]
    fn a_timeout_names_only_what_is_still_awaited() {
        let deadline = Deadline { start: Instant::now(), timeout: Span::from_secs(30) };
        let all = [awaited(false, Verdict::Done), awaited(false, Verdict::Converging)];
        insta::assert_snapshot!(timed_out(&all, deadline), @r"
        timed out after 30s, waiting for:
          web  1/3 ready: pulling nginx:1
        The change is stored and goes on. `muster why SERVICE` has more.
        ");
    }
}

//! A model of a node's session with the leader: an ordered stream each way, which may stall or break.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use muster_agent::machine::Input;
use muster_manager::{Errand, Farewell, Registration, Request};
use muster_model::{
    assignment::{Assignment, Grant, Standing, TaskReport},
    node::Role,
    time::Timestamp,
    trust::{CertificateRecord, Fingerprint},
};
use muster_store::Term;

use crate::{check, daemon::Duty, failure::Checked, office::Caller, paths::Path, world::World};

/// After this, a node leaves its leader for another.
const QUIET: Duration = Duration::from_millis(1500);

/// After this, the connection's own pings end it.
const DEAD: Duration = Duration::from_secs(6);

pub struct Session {
    id: u64,
    manager: usize,
    term: Term,
    /// Whether the leader has stored the hello, and so sends assignments.
    is_open: bool,
    /// Each with the time of its arrival.
    up: VecDeque<(Duration, Up)>,
    down: VecDeque<(Duration, Down)>,
    last_pulse: Duration,
    /// The last that the leader has had.
    standing: Standing,
}

pub enum Up {
    Hello(Option<Farewell>),
    Reports(Vec<TaskReport>),
    Standing(Standing),
}

pub enum Down {
    Assigned(Arc<Assignment>),
    Stored,
    Granted(Grant),
    Closed,
}

impl World {
    fn session(&self, host: usize) -> Option<&Session> {
        self.hosts[host].daemon.as_ref()?.session.as_ref()
    }

    fn session_mut(&mut self, host: usize) -> Option<&mut Session> {
        self.hosts[host].daemon.as_mut()?.session.as_mut()
    }

    pub fn session_id(&self, host: usize) -> Option<u64> {
        self.session(host).map(|session| session.id)
    }

    /// The manager whose term the session still belongs to.
    fn counterpart(&self, host: usize) -> Option<usize> {
        let Session { manager, term, .. } = self.session(host)?;
        self.office(*manager).filter(|office| office.term == *term).map(|_| *manager)
    }

    pub fn connect(&mut self, host: usize) -> Checked {
        let Some(manager) = self.locate(host) else {
            let pause = self.dice.millis(100..500);
            self.post(host, pause, Duty::Connect);
            return Ok(());
        };
        let (node, description) = (self.hosts[host].id, self.hosts[host].description.clone());
        if !self.hosts[host].has_joined {
            self.paths.reach(Path::NodeJoinedLate);
            let (key, root) = (Fingerprint([0; 32]), Fingerprint([0; 32]));
            let expires = Timestamp::from_unix_nanos(i64::MAX);
            let certificate = CertificateRecord { key, root, role: Role::Worker, expires };
            let join = Errand::Join {
                node,
                description: Box::new(description),
                availability: Default::default(),
                certificate,
            };
            self.submit(manager, Request::Errand(join), Caller::Join { host });
            self.post(host, Duration::from_secs(1), Duty::Connect);
            return Ok(());
        }
        if self.state().node(node).is_none() {
            return self.expel(host);
        }
        let (id, term) = (self.serial(), self.office(manager).map_or(Term(0), |it| it.term));
        let (up, down, last_pulse) = (VecDeque::new(), VecDeque::new(), self.now);
        let Some(daemon) = &mut self.hosts[host].daemon else { return Ok(()) };
        daemon.session = Some(Session {
            id,
            manager,
            term,
            is_open: false,
            up,
            down,
            last_pulse,
            standing: Standing::default(),
        });
        let farewell = daemon.farewell;
        self.say(host, Up::Hello(farewell));
        Ok(())
    }

    pub fn disconnect(&mut self, host: usize) -> Checked {
        if self.hosts[host].daemon.as_mut().and_then(|daemon| daemon.session.take()).is_none() {
            return Ok(());
        }
        let pause = self.dice.millis(5..100);
        self.post(host, pause, Duty::Connect);
        self.feed(host, Input::Disconnected)
    }

    /// A heartbeat goes up and a pulse comes down, where they can.
    pub fn beat(&mut self, host: usize) -> Checked {
        let (now, node) = (self.now, self.hosts[host].id);
        let Some(&Session { manager, is_open, last_pulse, .. }) = self.session(host) else {
            return Ok(());
        };
        let is_current = self.counterpart(host).is_some();
        if is_current && is_open && self.carries(host, manager) && self.is_running(manager) {
            let at = self.instant(manager);
            if let Some(office) = self.office_mut(manager) {
                office.leader.liveness().heard(node, at);
                office.hearing.heard[host] = Some(now);
            }
        }
        if self.answers(host, manager) {
            if !is_current {
                return self.disconnect(host);
            }
            self.session_mut(host).into_iter().for_each(|session| session.last_pulse = now);
        } else if now >= last_pulse + DEAD
            || (now >= last_pulse + QUIET && self.locate(host).is_some())
        {
            return self.disconnect(host);
        }
        self.carry_up(host)?;
        self.carry_down(host)
    }

    pub fn say(&mut self, host: usize, message: Up) {
        let Some(manager) = self.session(host).map(|session| session.manager) else { return };
        let (now, delay) = (self.now, self.latency(host, manager));
        if let Some(session) = self.session_mut(host) {
            session.up.push_back((now + delay, message));
        }
        self.post(manager, delay, Duty::Hear { host });
    }

    /// Sends on the host's session, if that is with the leader of `term`.
    pub fn tell(&mut self, host: usize, term: Term, message: Down) {
        let Some(session) = self.session(host).filter(|session| session.term == term) else {
            return;
        };
        let (now, delay) = (self.now, self.latency(session.manager, host));
        let Some(Session { down, .. }) = self.session_mut(host) else { return };
        match (down.back_mut(), message) {
            // A slow reader skips to the newest.
            (Some((_, Down::Assigned(waiting))), Down::Assigned(newer)) => *waiting = newer,
            (_, message) => {
                down.push_back((now + delay, message));
                self.post(host, delay, Duty::Listen);
            }
        }
    }

    pub fn carry_up(&mut self, host: usize) -> Checked {
        let reached = |manager: &usize| self.carries(host, *manager) && self.is_running(*manager);
        let Some(manager) = self.counterpart(host).filter(reached) else { return Ok(()) };
        let (now, node, at) = (self.now, self.hosts[host].id, self.instant(manager));
        while let Some(Session { id, up, standing, .. }) = self.session_mut(host)
            && let Some((_, message)) = up.pop_front_if(|(due, _)| *due <= now)
        {
            let session = *id;
            match message {
                Up::Hello(farewell) => {
                    let (description, certificate) = (self.hosts[host].description.clone(), None);
                    let hello = Registration { node, description, certificate, farewell, at };
                    let hello = Request::Register(Box::new(hello));
                    self.submit(manager, hello, Caller::Hello { host, session });
                }
                Up::Reports(reports) => {
                    let reports = Request::Reports { node, reports };
                    self.submit(manager, reports, Caller::Reports { host, session });
                }
                Up::Standing(new) => {
                    let old = std::mem::replace(standing, new);
                    if let Some(asked) =
                        new.lease_asked.filter(|_| new.lease_asked > old.lease_asked)
                    {
                        let caller = Caller::Renew { host, session, asked };
                        self.submit(manager, Request::Renew { node, at }, caller);
                    }
                    if new.in_force != old.in_force {
                        self.confirm(manager, node, new.in_force)?;
                    }
                }
            }
        }
        Ok(())
    }

    pub fn carry_down(&mut self, host: usize) -> Checked {
        let now = self.now;
        while self.session(host).is_some_and(|session| self.carries(session.manager, host))
            && let Some(Session { down, .. }) = self.session_mut(host)
            && let Some((_, message)) = down.pop_front_if(|(due, _)| *due <= now)
        {
            match message {
                Down::Assigned(assignment) => {
                    let (held, new) = (self.hosts[host].generation, assignment.generation);
                    ensure!(12, new >= held, "n{host} has had {held:?}, and is sent {new:?}");
                    self.feed(host, Input::Assigned(assignment))?;
                }
                Down::Stored => self.feed(host, Input::Reported)?,
                Down::Granted(grant) => self.feed(host, Input::Granted(grant))?,
                Down::Closed => self.disconnect(host)?,
            }
        }
        Ok(())
    }

    /// The leader has dealt with a hello.
    pub fn welcome(&mut self, manager: usize, host: usize, is_stored: bool) -> Checked {
        let Some(session) = self.session_mut(host) else { return Ok(()) };
        let (term, was_open) = (session.term, session.is_open);
        session.is_open = is_stored;
        if !is_stored {
            self.tell(host, term, Down::Closed);
        }
        if was_open { Ok(()) } else { self.dispatch(manager, host) }
    }

    /// Sends the host its assignment, as the manager has it.
    pub fn dispatch(&mut self, manager: usize, host: usize) -> Checked {
        let is_open = self.session(host).is_some_and(|session| session.is_open);
        let is_served = is_open && self.counterpart(host) == Some(manager);
        let is_compared = self.dice.one_in(16);
        let node = self.hosts[host].id;
        let Some(office) = self.office_mut(manager).filter(|_| is_served) else { return Ok(()) };
        let message = match office.dispatcher.assignment(node) {
            Some(assignment) => {
                check::assignment(&office.state, node, &assignment, is_compared)?;
                Down::Assigned(Arc::new(assignment))
            }
            None => Down::Closed,
        };
        let term = office.term;
        self.tell(host, term, message);
        Ok(())
    }
}

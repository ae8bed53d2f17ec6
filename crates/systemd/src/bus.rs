//! The connection to systemd, which is made anew whenever the bus or systemd restarts.
//!
//! Invariant: each property of a watched unit is systemd's newest word on it. Signals are always
//! being read, and only those that systemd itself sent are believed. It sends none for what a
//! reload changes, such as `LoadState`, which is therefore as old as the last refresh.

use std::{
    collections::HashMap,
    convert::Infallible,
    mem::{Discriminant, discriminant},
    sync::{Arc, Mutex, OnceLock, Weak},
    time::Duration,
};

use futures_util::{StreamExt, future::try_join_all};
use muster_model::unit::UnitName;
use serde::Serialize;
use tokio::{
    net::UnixStream,
    sync::{Semaphore, watch},
    task::AbortHandle,
    time::{sleep, timeout},
};
use zbus::{
    Connection, DynamicType, Message, MessageStream, ObjectPath, Variant,
    message::{Sequence, Type},
};

use crate::{
    UnitError,
    error::Result,
    lock,
    seen::{Property, Rest, Seen},
};

pub(crate) const SOCKET: &str = "/run/dbus/system_bus_socket";

const BUS: &str = "org.freedesktop.DBus";
const SYSTEMD: &str = "org.freedesktop.systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";

const SIGNALS: [&str; 3] = [
    "type='signal',sender='org.freedesktop.systemd1',member='PropertiesChanged',\
     path_namespace='/org/freedesktop/systemd1/unit'",
    "type='signal',sender='org.freedesktop.systemd1',member='JobRemoved'",
    "type='signal',sender='org.freedesktop.DBus',member='NameOwnerChanged',\
     arg0='org.freedesktop.systemd1'",
];

/// Well under the 128 replies that a bus lets one client wait for.
const CALLS_MAX: usize = 16;

/// A reload waits for the machine's generators, and so does every call behind it.
const CALL_PATIENCE: Duration = Duration::from_secs(180);

const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// How long a reload waits for other units that need one.
const RELOAD_GATHERING: Duration = Duration::from_millis(50);

/// Calls wait for as long as systemd cannot be reached. Dropping this ends the connection.
pub(crate) struct Bus {
    shared: Arc<Shared>,
    keeper: AbortHandle,
    /// How many reloads were asked for, and how many of those have been served.
    reloads_asked: Mutex<u64>,
    reloads_served: tokio::sync::Mutex<u64>,
}

struct Shared {
    /// Or why there is none.
    session: watch::Sender<std::result::Result<Session, String>>,
    /// By object path.
    watched: Mutex<HashMap<String, Weak<Watch>>>,
    calls: Semaphore,
}

#[derive(Clone)]
struct Session {
    number: u64,
    connection: Connection,
}

/// A message's place among all that were received.
type Position = (u64, Sequence);

/// One unit, kept up to date for as long as this is held.
pub(crate) struct Watch {
    path: String,
    pub seen: watch::Sender<Seen>,
    /// A reply can be handled after a signal that came later.
    heard: Mutex<HashMap<Discriminant<Property>, Position>>,
}

impl Bus {
    pub fn open() -> Self {
        let shared = Arc::new(Shared {
            session: watch::Sender::new(Err("no connection has been made yet".to_owned())),
            watched: Mutex::default(),
            calls: Semaphore::new(CALLS_MAX),
        });
        let keeper = tokio::spawn(shared.clone().keep_connected()).abort_handle();
        Self { shared, keeper, reloads_asked: Mutex::default(), reloads_served: Default::default() }
    }

    /// Why a call may be taking long.
    pub fn trouble(&self) -> UnitError {
        let cause = self.shared.session.borrow().as_ref().err().cloned();
        UnitError::Unreachable(cause.unwrap_or_else(|| "it is taking too long".to_owned()))
    }

    /// Takes the place of any other watch on the name. It is blank until [`Self::refresh`].
    pub fn watch(&self, name: &UnitName, rest: Option<Rest>) -> Arc<Watch> {
        let watch = Arc::new(Watch::new(name, rest));
        let mut watched = lock(&self.shared.watched);
        watched.retain(|_, watch| watch.strong_count() > 0);
        watched.insert(watch.path.clone(), Arc::downgrade(&watch));
        watch
    }

    pub async fn refresh(&self, watch: &Watch) -> Result {
        self.persist(|session| async move { self.shared.refresh(&session, watch).await }).await
    }

    /// What systemd knows under this name now, whoever's it is.
    pub async fn look(&self, name: &UnitName) -> Result<Seen> {
        let watch = Watch::new(name, None);
        self.refresh(&watch).await?;
        Ok(watch.seen.borrow().clone())
    }

    /// Calls `StartUnit` or `StopUnit`, and returns the number of the job.
    pub async fn queue(&self, method: &'static str, name: &UnitName) -> Result<u32> {
        let reply = self.ask_manager(method, &(name.as_str(), "replace")).await?;
        let body = reply.body();
        let job = body.deserialize::<ObjectPath>().ok();
        job.and_then(|path| path.as_str().rsplit('/').next()?.parse().ok())
            .ok_or_else(|| UnitError::Refused(format!("its answer to {method} names no job")))
    }

    /// Also forgets its restarts and its start limit. There may be nothing to forget.
    pub async fn reset_failed(&self, name: &UnitName) {
        drop(self.ask_manager("ResetFailedUnit", &name.as_str()).await);
    }

    /// Has systemd read its files again. Those that ask at about the same time share one reload.
    pub async fn reload(&self) -> Result {
        let ticket = {
            let mut asked = lock(&self.reloads_asked);
            *asked += 1;
            *asked
        };
        let mut served = self.reloads_served.lock().await;
        if *served < ticket {
            sleep(RELOAD_GATHERING).await;
            let asked = *lock(&self.reloads_asked);
            self.ask_manager("Reload", &()).await?;
            *served = asked;
        }
        Ok(())
    }

    async fn ask_manager<B>(&self, method: &'static str, body: &B) -> Result<Message>
    where
        B: Serialize + DynamicType + Sync,
    {
        self.persist(|session| async move {
            self.shared.call(&session, (SYSTEMD, MANAGER_PATH, MANAGER), method, body).await
        })
        .await
    }

    async fn persist<T, F>(&self, attempt: impl Fn(Session) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let mut sessions = self.shared.session.subscribe();
        loop {
            let session = sessions.wait_for(|it| it.is_ok()).await.map(|it| it.clone());
            let Ok(Ok(session)) = session else { return Err(self.trouble()) };
            match attempt(session).await {
                Err(UnitError::Unreachable(_)) => sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }
}

impl Drop for Bus {
    fn drop(&mut self) {
        self.keeper.abort();
    }
}

impl Shared {
    async fn keep_connected(self: Arc<Self>) {
        let mut has_complained = false;
        for number in 0.. {
            let Err(error) = self.hold_session(number).await;
            let cause = match error {
                UnitError::Unreachable(cause) => cause,
                other => other.to_string(),
            };
            if self.session.send_replace(Err(cause.clone())).is_ok() || !has_complained {
                tracing::warn!("systemd cannot be reached ({cause}); its units keep running");
                has_complained = true;
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn hold_session(&self, number: u64) -> Result<Infallible> {
        let socket = UnixStream::connect(SOCKET).await.and_then(UnixStream::into_std);
        let socket = socket.map_err(|cause| unreachable(format!("{SOCKET}: {cause}")))?;
        let connect = zbus::connection::Builder::unix_stream(socket).build();
        let connection = timeout(CALL_PATIENCE, connect).await.map_err(unreachable)?;
        let session = Session { number, connection: connection.map_err(unreachable)? };
        let mut messages = MessageStream::from(&session.connection);
        let systemd = OnceLock::new();

        let listen = async {
            while let Some(message) = messages.next().await {
                self.hear(&message.map_err(unreachable)?, number, systemd.get())?;
            }
            Err(unreachable("the bus has hung up"))
        };
        let greet = async {
            for rule in SIGNALS {
                self.call(&session, (BUS, "/org/freedesktop/DBus", BUS), "AddMatch", &rule).await?;
            }
            let reply = self.call(&session, (SYSTEMD, MANAGER_PATH, MANAGER), "Subscribe", &());
            let sender = reply.await?.header().sender().map(ToString::to_string);
            systemd.get_or_init(|| sender.unwrap_or_default());
            let watched: Vec<_> = lock(&self.watched).values().filter_map(Weak::upgrade).collect();
            try_join_all(watched.iter().map(
                async |watch| match self.refresh(&session, watch).await {
                    Err(UnitError::Refused(_)) => Ok(()),
                    outcome => outcome,
                },
            ))
            .await?;
            drop(watched);
            drop(self.session.send_replace(Ok(session.clone())));
            if number > 0 {
                tracing::info!("connected to systemd again");
            }
            std::future::pending().await
        };
        tokio::select! {
            ended = listen => ended,
            ended = greet => ended,
        }
    }

    fn hear(&self, message: &Message, session: u64, systemd: Option<&String>) -> Result {
        let (header, body) = (message.header(), message.body());
        let (Type::Signal, Some(sender), Some(member), Some(path)) =
            (message.message_type(), header.sender(), header.member(), header.path())
        else {
            return Ok(());
        };
        let watch = |path: &str| lock(&self.watched).get(path).and_then(Weak::upgrade);
        let position = (session, message.recv_position());
        match member.as_str() {
            "NameOwnerChanged" if sender.as_str() == BUS => {
                return Err(unreachable("it has left the bus"));
            }
            _ if systemd.is_none_or(|systemd| systemd != sender.as_str()) => {}
            "PropertiesChanged" => {
                if let Some(watch) = watch(path.as_str())
                    && let Ok((_, changed, _)) = body.deserialize::<(&str, Values, Vec<&str>)>()
                {
                    watch.take(read(&changed), position, Seen::update);
                }
            }
            "JobRemoved" => {
                if let Ok((job, _, unit, result)) =
                    body.deserialize::<(u32, ObjectPath, &str, &str)>()
                    && let Some(watch) = watch(&object_path(unit))
                {
                    watch.take(vec![Property::Job(0)], position, |seen, news| {
                        seen.update(news);
                        seen.finish_job(job, result);
                    });
                }
            }
            _ => {}
        }
        Ok(())
    }

    async fn refresh(&self, session: &Session, watch: &Watch) -> Result {
        // With no interface named, systemd answers for all of them.
        let reply = self.call(session, (SYSTEMD, &watch.path, PROPERTIES), "GetAll", &"").await?;
        let body = reply.body();
        let all = body.deserialize().map_err(|cause| UnitError::Refused(cause.to_string()))?;
        watch.take(read(&all), (session.number, reply.recv_position()), Seen::replace);
        Ok(())
    }

    async fn call<B: Serialize + DynamicType>(
        &self,
        session: &Session,
        (peer, path, interface): (&str, &str, &str),
        method: &str,
        body: &B,
    ) -> Result<Message> {
        let _place = self.calls.acquire().await;
        let call = session.connection.call_method(Some(peer), path, Some(interface), method, body);
        timeout(CALL_PATIENCE, call).await.map_err(unreachable)?.map_err(classify)
    }
}

impl Watch {
    fn new(name: &UnitName, rest: Option<Rest>) -> Self {
        let seen = watch::Sender::new(Seen::at_rest(rest));
        Self { path: object_path(name.as_str()), seen, heard: Mutex::default() }
    }

    fn take(&self, mut all: Vec<Property>, at: Position, into: impl Fn(&mut Seen, Vec<Property>)) {
        let mut heard = lock(&self.heard);
        all.retain(|property| {
            let newest = heard.entry(discriminant(property)).or_insert(at);
            *newest = at.max(*newest);
            *newest == at
        });
        self.seen.send_modify(|seen| into(seen, all));
    }
}

type Values<'a> = HashMap<&'a str, Variant<'a>>;

fn read(values: &Values) -> Vec<Property> {
    values.iter().filter_map(|(name, value)| Property::read(name, value)).collect()
}

fn object_path(unit: &str) -> String {
    let mut path = format!("{MANAGER_PATH}/unit/");
    for (index, byte) in unit.bytes().enumerate() {
        if byte.is_ascii_alphabetic() || (byte.is_ascii_digit() && index > 0) {
            path.push(byte.into());
        } else {
            path += &format!("_{byte:02x}");
        }
    }
    path
}

fn unreachable(cause: impl ToString) -> UnitError {
    UnitError::Unreachable(cause.to_string())
}

/// Tells systemd's own answer from the bus's word that there is none.
fn classify(error: zbus::Error) -> UnitError {
    use zbus::{DBusError, Error, fdo};
    const NO_ANSWER: [&str; 8] = [
        "NoReply",
        "ServiceUnknown",
        "NameHasNoOwner",
        "Disconnected",
        "Timeout",
        "TimedOut",
        "LimitsExceeded",
        "Spawn.",
    ];
    let (name, text) = match &error {
        Error::MethodError(name, text, _) => (name.to_string(), text.as_deref()),
        Error::FDO(error) if !matches!(**error, fdo::Error::ZBus(_)) => {
            (error.name().to_string(), error.description())
        }
        _ => return unreachable(error),
    };
    let text = text.unwrap_or(&name).trim_end_matches('.').to_owned();
    match name.strip_prefix("org.freedesktop.DBus.Error.") {
        Some(kind) if NO_ANSWER.iter().any(|it| kind.starts_with(it)) => unreachable(text),
        _ => UnitError::Refused(text),
    }
}

//! Keeps a connection pool in step with credentials that rotate on disk or expire. When they cannot be read, as in the
//! instant of a rotation, the last good ones stay in use.

use super::{
    error::Error,
    exec,
    kubeconfig::{Kubeconfig, Login},
    route, tls,
};
use crate::{
    base::{clock, secret::Secret, settings::Candidates},
    rollout::time::{MINUTE, between},
};
use jiff::Timestamp;
use std::{cell::Cell, rc::Rc, time::Duration};
use tokio::{
    sync::{Mutex, Notify},
    time::{Instant, timeout},
};

/// Covers the TLS handshake too.
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);
/// A silently dead connection is noticed within twice this.
const PING: Duration = Duration::from_secs(10);
const REREAD_AFTER: Duration = Duration::from_secs(5);

pub struct Credentials {
    candidates: Candidates,
    proxy: Option<Secret>,
    current: Mutex<Option<Rc<Session>>>,
    pub succeeded: Notify,
}

pub struct Session {
    pub http: reqwest::Client,
    pub url: reqwest::Url,
    pub kubeconfig: Kubeconfig,
    pub login: Login,
    expires: Option<Timestamp>,
    checked: Cell<Instant>,
    condition: Cell<Condition>,
    /// Locked while the first request is out, and then holds how it went.
    first_request: Mutex<Option<Result<(), Error>>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Good,
    /// Its connections may lead to a dead server.
    Broken,
    /// The server answered 401.
    Rejected,
}

impl Session {
    /// Requests wait for the first and share its fate, since each would otherwise open a connection of its own.
    pub async fn send<T>(&self, request: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        if let Ok(mut first) = timeout(CONNECT_DEADLINE, self.first_request.lock()).await {
            let Some(outcome) = first.clone() else {
                let sent = request.await.inspect_err(|_| self.retire(Condition::Broken));
                *first = Some(sent.as_ref().map(drop).map_err(Clone::clone));
                return sent;
            };
            outcome?;
        }
        request.await.inspect_err(|_| self.retire(Condition::Broken))
    }

    pub fn retire(&self, condition: Condition) {
        self.condition.set(self.condition.get().max(condition));
    }

    fn login_is_current(&self) -> bool {
        self.condition.get() != Condition::Rejected && self.expires.is_none_or(|at| between(clock::wall(), at) > MINUTE)
    }
}

impl Credentials {
    pub fn new(candidates: Candidates, proxy: Option<Secret>) -> Self {
        Self { candidates, proxy, current: Mutex::new(None), succeeded: Notify::new() }
    }

    pub async fn session(&self) -> Result<Rc<Session>, String> {
        let mut current = self.current.lock().await;
        let is_fresh = |session: &&Rc<Session>| {
            session.condition.get() == Condition::Good && session.checked.get().elapsed() < REREAD_AFTER
        };
        if let Some(session) = current.as_ref().filter(is_fresh) {
            return Ok(session.clone());
        }
        let session = match (self.renew(current.as_ref()).await, current.as_ref()) {
            (Ok(session), _) => session,
            (Err(_), Some(old)) if old.condition.get() == Condition::Good => old.clone(),
            (Err(_), Some(old)) if old.condition.get() == Condition::Broken => {
                self.open(old.kubeconfig.clone(), old.login.clone(), old.expires)?
            }
            (Err(problem), _) => return Err(problem),
        };
        session.checked.set(Instant::now());
        Ok(current.insert(session).clone())
    }

    async fn renew(&self, old: Option<&Rc<Session>>) -> Result<Rc<Session>, String> {
        let kubeconfig = Kubeconfig::find(&self.candidates)?;
        let (login, expires) = match old.filter(|old| old.kubeconfig == kubeconfig && old.login_is_current()) {
            Some(old) if old.condition.get() == Condition::Good => return Ok(old.clone()),
            Some(old) => (old.login.clone(), old.expires),
            None => match &kubeconfig.exec {
                Some(plugin) => exec::log_in(plugin, &kubeconfig).await?,
                None => (kubeconfig.login.clone(), None),
            },
        };
        self.open(kubeconfig, login, expires)
    }

    fn open(&self, kubeconfig: Kubeconfig, login: Login, expires: Option<Timestamp>) -> Result<Rc<Session>, String> {
        let in_file = |problem: &str| format!("{}: {problem}", kubeconfig.path.display());
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls::configuration(&kubeconfig, &login).map_err(|problem| in_file(&problem))?)
            .user_agent(concat!("host-upgrader/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_DEADLINE)
            .http2_keep_alive_interval(PING)
            .http2_keep_alive_timeout(PING)
            .http2_keep_alive_while_idle(true)
            // A connection that only carries watches counts as idle, and the next request would open a second one.
            .pool_idle_timeout(None);
        let (builder, url) = route::choose(builder, &kubeconfig, &login, self.proxy.as_ref()).map_err(in_file)?;
        let http = builder.build().map_err(|error| in_file(&error.to_string()))?;
        let (checked, condition) = (Cell::new(Instant::now()), Cell::new(Condition::Good));
        Ok(Rc::new(Session {
            http,
            url,
            kubeconfig,
            login,
            expires,
            checked,
            condition,
            first_request: Mutex::new(None),
        }))
    }
}

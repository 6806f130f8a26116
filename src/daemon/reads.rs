//! Answers the queries of the decision, from a watch or by asking.

use super::{Daemon, Fault, link, link::Link};
use crate::{
    base::{clock, settings::Access},
    config::{Config, Origin},
    daemon::steering::OrdersRead,
    host::{Host, mounts, signals},
    kube::{cluster::Cluster, error::Error, watch::Repair},
    report::{control_plane, followed_nodes},
    rollout::{
        names::NodeName,
        observe::{Fact, Query, ReadTime},
        pool::Orders,
        time::MINUTE,
    },
    update,
    update::Source,
};
use futures_util::future::join_all;
use std::time::Duration;

/// Of the tries during an outage, one in so many is a plain read.
const READ_EVERY: u32 = 16;

impl Daemon {
    /// Most nodes of a large pool are far from a turn. After an outage they open their watches again, and read nothing.
    pub(super) async fn repair_watch(&self, query: &Query) -> Result<(), Error> {
        let Some(link) = self.link.as_ref().filter(|_| self.memory.queue.bell_watch.is_some()) else { return Ok(()) };
        match self.backoff.failures() {
            0 => link.repair(query, Repair::Steady).await,
            // A proxy may break only streams.
            failures if failures % READ_EVERY == 0 => Ok(()),
            _ => link.repair(query, Repair::Any).await,
        }
    }

    /// Answers from a watch, if that will do.
    pub(super) async fn read_cached(&mut self, query: &Query) -> bool {
        let Some(link) = self.link.as_ref().filter(|_| self.facts.accepts_cached()) else { return false };
        let fact = match query {
            Query::Orders => link.orders.current(link.order_count(&self.facts), &self.state).map(Fact::Orders),
            Query::Policy => link.policy.awaited().await.map(|stored| {
                // Every write of the Lease brings every node here.
                let known = self.judged_policy.take().filter(|(judged, _)| *judged == stored);
                let published = known.map_or_else(
                    || stored.judge(|bytes| self.origin.judge(&self.config, bytes)),
                    |(_, published)| published,
                );
                self.judged_policy = Some((stored, published.clone()));
                Fact::Policy(published)
            }),
            _ => link.watched(query).await,
        };
        fact.map(|fact| self.facts.learn_from_watch(query.clone(), fact, clock::uptime())).is_some()
    }

    pub(super) async fn read(&mut self, query: Query) -> Result<(), Fault> {
        if query.is_about_cluster() && self.link.is_none() {
            let access = link::access(&self.config, &self.state).unwrap_or_else(|| self.config.access.clone());
            self.link = Some(Link::connect(access, self.inbox.wake.clone()).await?);
        }
        let order_count = self.order_count();
        // Every order loosens something, so nothing unsafe follows from going by none.
        let known = self.link.as_ref().and_then(|link| link.orders.current(order_count, &self.state));
        if let Some(none) = known.filter(|orders| query == Query::Orders && **orders == Orders::default()) {
            self.facts.learn(query, Fact::Orders(none), since(clock::uptime()));
            return Ok(());
        }
        // A server that has just failed is asked one thing at a time.
        let companions = if self.backoff.is_retrying() { &[] } else { companions(&query) };
        let mut unknown = Vec::new();
        for companion in companions {
            if !self.facts.has(companion) && !self.read_cached(companion).await {
                unknown.push(companion);
            }
        }
        let asked = clock::uptime();
        let one = |query| self.ask(query);
        let ask_ahead = async { Ok(join_all(unknown.iter().copied().map(one)).await) };
        let (fact, ahead) = tokio::try_join!(one(&query), ask_ahead)?;
        self.learn(query, fact, asked, order_count);
        // A companion that failed is asked again if it turns out to matter.
        for (query, fact) in unknown.into_iter().zip(ahead) {
            fact.into_iter().for_each(|fact| self.facts.learn(query.clone(), fact, since(asked)));
        }
        Ok(())
    }

    pub(super) async fn reread(&mut self, queries: &[Query]) -> Result<(), Fault> {
        let order_count = self.order_count();
        self.facts.forget(queries);
        let mut unknown = Vec::new();
        for query in queries {
            if !self.read_cached(query).await {
                unknown.push(query);
            }
        }
        let asked = clock::uptime();
        let reads = unknown.iter().map(|query| self.ask(query));
        for (fact, query) in futures_util::future::try_join_all(reads).await?.into_iter().zip(&unknown) {
            self.learn((*query).clone(), fact, asked, order_count);
        }
        Ok(())
    }

    async fn ask(&self, query: &Query) -> Result<Fact, Fault> {
        if let (Query::Pods, Some(link)) = (query, &self.link) {
            return Ok(Fact::Pods(link.list_pods().await?));
        }
        let node = self.link.as_ref().map(|link| (&link.cluster, &link.name));
        ask(query, node, self.updater.source(), (&self.origin, &self.config), &self.host).await
    }

    fn order_count(&self) -> Option<u32> {
        self.link.as_ref()?.order_count(&self.facts)
    }

    /// `order_count` is from before the read.
    fn learn(&mut self, query: Query, fact: Fact, asked: Duration, order_count: Option<u32>) {
        match (&fact, &mut self.link) {
            (Fact::Staged(offer), _) => self.updater.correct(offer),
            (Fact::Orders(orders), Some(link)) => link.orders = OrdersRead::new(orders.clone(), order_count),
            _ => {}
        }
        self.facts.learn(query, fact, since(asked));
    }
}

/// For a read that has just been answered.
pub fn since(asked: Duration) -> ReadTime {
    ReadTime { asked, answered: clock::uptime() }
}

/// What the decision asks for next, and may be read at the same time. Pods are never among them: they are listed after
/// the Node has shown its cordon.
fn companions(query: &Query) -> &'static [Query] {
    match query {
        Query::Lease => &[Query::Node, Query::Policy],
        Query::Node => &[Query::Lease, Query::Policy],
        Query::Policy => &[Query::Lease, Query::Node],
        Query::Members => &[Query::ApiReady],
        _ => &[],
    }
}

/// Credentials that the daemon has not used yet are tried too: without them it could not finish a turn.
async fn configuration_mistake(origin: &Origin, running: &Config, cluster: Option<&Cluster>) -> Option<String> {
    let saved = match origin.load() {
        Ok(config) => config.access,
        Err(mistakes) => return Some(mistakes.first()),
    };
    let pool = &cluster?.pool;
    let [saved, running] = [saved, running.access.clone()].map(|access| Access { pool: pool.clone(), ..access });
    if saved == running {
        return None;
    }
    let tried = async { Cluster::connect(&saved).await?.lease().await };
    tried.await.err().map(|error| format!("its new [kube] settings do not work: {error}"))
}

/// One fresh read.
pub async fn ask(
    query: &Query,
    node: Option<(&Cluster, &NodeName)>,
    source: &Source,
    (origin, running): (&Origin, &Config),
    host: &Host,
) -> Result<Fact, Fault> {
    let node = node.ok_or_else(|| Error::Credentials("this host is in no cluster".into()));
    let (cluster, name) = (|| node.clone().map(|node| node.0), || node.clone().map(|node| node.1));
    Ok(match query {
        Query::Lease => Fact::Lease(cluster()?.lease().await?),
        Query::Node => Fact::Node(cluster()?.node(name()?).await?),
        Query::Pods => Fact::Pods(cluster()?.pods(name()?).await?),
        Query::ApiReady => Fact::Answer(cluster()?.is_ready().await?),
        Query::ApiVersion => Fact::Version(cluster()?.api_version().await?),
        Query::HasPeers => Fact::Answer(cluster()?.has_peers(name()?).await?),
        Query::Members => Fact::Members(cluster()?.members().await?),
        Query::Marks => Fact::Nodes(cluster()?.marked_nodes().await?),
        Query::Peer(peer) => Fact::Peer(cluster()?.node_if_any(peer).await?.map(|node| node.revision.uid)),
        Query::WholePeer(peer) => Fact::WholePeer(cluster()?.node_if_any(peer).await?),
        Query::Slices => Fact::Slices(cluster()?.devices_in_slices(name()?).await?),
        Query::Signals => Fact::Signals(signals::read(host).await),
        Query::LastCrash => Fact::Reason(signals::last_crash(&host.places)),
        Query::ControlPlane => Fact::ControlPlane(control_plane::read(cluster()?, name()?).await?),
        Query::Policy => Fact::Policy(cluster()?.policy().await?.judge(|bytes| origin.judge(running, bytes))),
        Query::Orders => Fact::Orders(cluster()?.orders().await?.into()),
        Query::FollowedLease(pool) => Fact::FollowedLease(cluster()?.followed_lease(pool).await?),
        Query::FollowsLabel(pool) => Fact::FollowsLabel(cluster()?.link(pool).await?),
        Query::FollowedNodes(pool) => {
            Fact::FollowedNodes(followed_nodes::read(&cluster()?.with_pool(pool.clone())).await?)
        }
        Query::Lists(pool, sets) => Fact::Lists(cluster()?.with_pool(pool.clone()).lists(sets).await?),
        Query::Workloads(owners) => Fact::Workloads(cluster()?.workloads(owners).await?),
        Query::Volumes(claims) => {
            let mut handles = Vec::new();
            for claim in claims {
                handles.extend(cluster()?.volume_handle(claim).await?);
            }
            Fact::Texts(handles)
        }
        Query::Strays => Fact::Pods(cluster()?.strays(name()?).await?),
        Query::SurgeObstacles(questions) => Fact::Obstacles(cluster()?.surge_obstacles(questions).await?),
        Query::Kured(place) => Fact::Kured(cluster()?.kured_lock(place).await?),
        Query::Budgets(namespaces) => Fact::Budgets(cluster()?.budgets_in(namespaces).await?),
        Query::Services(namespaces) => Fact::Services(cluster()?.services_in(namespaces).await?),
        Query::Mounts => Fact::Mounts(mounts::pod_volumes(&host.places).map_err(update::Error::Io)?),
        Query::Blockers => Fact::Texts(source.blockers().await?),
        Query::Running => Fact::Running(source.running().await?),
        Query::BootFailure => Fact::Reason(source.boot_failure().await),
        Query::NextKernel(update) => Fact::Reason(source.next_kernel_lacks(*update).await),
        Query::KexecObstacle => Fact::Reason(source.kexec_obstacle()),
        Query::Staged => {
            let finding = tokio::time::timeout(2 * MINUTE, source.recall()).await;
            Fact::Staged(finding.map_err(|_| update::Error::from("the update source is slow to answer"))??.offer)
        }
        Query::RunningHook => Fact::Hook(host.running_hook().await.map_err(update::Error::Bus)?),
        Query::ConfigurationMistake => Fact::Reason(configuration_mistake(origin, running, cluster().ok()).await),
        Query::Saved(turn) => Fact::Answer(source.packages().is_ok_and(|packages| packages.has_saved(*turn))),
        Query::Restarting => Fact::Answer(update::is_restarting(&host.systemd).await?),
        Query::Restarted(turn) => Fact::Answer(source.packages().is_ok_and(|packages| packages.has_restarted(*turn))),
        Query::Installing(turn) => Fact::Answer(update::has_install(&host.systemd, *turn).await?),
    })
}
